package stomp

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/frontend"
)

func TestVersionsEscapeInTheirOwnWays(t *testing.T) {
	s := start(t)
	old := s.dial()
	old.raw("\r\nCONNECT\r\nlogin: guest\r\npasscode: guest\r\nhost:broker.example\r\n\r\n\x00\r\n")
	old.expect("CONNECTED", "version:1.0", "server:Ferry/1.2.3")
	middle, latest := s.connect("accept-version:1.0,1.1,9.9"), s.connect()
	for _, p := range []*peer{old, middle, latest} {
		p.do("SUBSCRIBE|destination:/topic/t")
	}
	latest.send(`SEND|destination:/topic/t|a\cb:1\n2\r3\\4\c5|a\cb:ignored| pad : kept |content-length:3||` + "x\x00y")
	old.expect("MESSAGE", `a\cb:1\n2\r3\4:5`, "BODY:x\x00y", "subscription:")
	middle.expect("MESSAGE", `a\cb:1\n2`+"\r"+`3\\4\c5`)
	latest.expect("MESSAGE", `a\cb:1\n2\r3\\4\c5`, " pad : kept ")
	old.send(`SEND|destination: /topic/t|path:C:\new`)
	latest.expect("MESSAGE", `path:C\c\\new`)

	old.expect("MESSAGE")
	old.do("SUBSCRIBE|destination:/queue/q|ack:client")
	latest.do("SEND|destination:/queue/q||1")
	old.do("ACK|message-id:"+old.hears("1")[0], "UNSUBSCRIBE|destination:/queue/q")
	equal(t, s.queues()["q"], 0)
}

func TestBadInputEndsOneConnectionAndSaysWhy(t *testing.T) {
	s := start(t)
	bystander := s.connect()
	for input, cause := range map[string]string{
		wire("SEND|destination:/queue/q"):       "log in with CONNECT",
		wire("CONNECT|accept-version:2.0"):      "Version mismatch",
		wire("CONNECT|login:guest|passcode:no"): "Bad CONNECT",
		wire("CONNECT|host:/missing"):           "/missing",
		wire("CONNECT|heart-beat:5"):            "heart-beat",
		wire("CONNECT|content-length:1000000"):  "the limit is 16384",
		"GET / HTTP/1.1\r\n":                    "Bad command",
	} {
		p := s.dial()
		p.raw(input)
		p.fails(cause)
	}
	long := strings.Repeat("x", 256)
	for input, cause := range map[string]string{
		"CONNECT":                                                    "already",
		"SEND":                                                       "needs the header 'destination'",
		"SEND|x":                                                     "not NAME:VALUE",
		`SEND|a:\t`:                                                  `no escape`,
		`SEND|a:\`:                                                   `no escape`,
		"SEND|content-length:-1":                                     "not a number",
		"SEND|content-length:1||é":                                   "counts bytes",
		"SEND|content-length:134217729":                              "the limit is 134217728",
		"SEND|a:" + strings.Repeat(long, 256):                        "Frame too large",
		"SEND" + strings.Repeat("|a:b", 257):                         "Frame too large",
		"SEND|destination:orders":                                    "must start with",
		"SEND|destination:/queue/":                                   "a name must follow",
		"SEND|destination:/topic/a/b":                                "%2F",
		"SEND|destination:/temp-queue/a":                             "only for reply-to",
		"SEND|destination:/topic/" + long:                            "limit is 255",
		"SEND|destination:/topic/t|" + long + ":v":                   "limit is 255",
		"SEND|destination:/topic/t|correlation-id:" + long:           "limit is 255",
		"SEND|destination:/topic/t|priority:high":                    "priority",
		"SEND|destination:/topic/t|persistent:yes":                   "true or false",
		"SEND|destination:/topic/t|message-id:1":                     "amqp-message-id",
		"SEND|destination:/topic/t|user-id:boss":                     "boss",
		"SEND|destination:/topic/t|transaction:t":                    "BEGIN it first",
		"SEND|destination:/amq/queue/none":                           "no queue 'none'",
		"SEND|destination:/exchange/none":                            "no exchange 'none'",
		"SEND|destination:/queue/q|x-max-length:many":                "x-max-length",
		"SUBSCRIBE|destination:/amq/queue/none|id:1":                 "not_found",
		"SUBSCRIBE|destination:/exchange/none|id:1|durable:true":     "not_found",
		"SUBSCRIBE|destination:/topic/t|durable:true":                "needs the header 'id'",
		"SUBSCRIBE|destination:/topic/t|ack:manual":                  "client-individual",
		"SUBSCRIBE|destination:/topic/t|selector:a =":                "column 4",
		"SUBSCRIBE|destination:/topic/t|x-stream-match-unfiltered:a": "x-stream-match-unfiltered",
		"SUBSCRIBE|destination:/queue/q|shared-subscription:s":       "shared already",
		"UNSUBSCRIBE|id:1":                                           "no subscription",
		"ACK":                                                        "needs the header 'id'",
		"NACK|id:1":                                                  "holds no message",
		"COMMIT|transaction:t":                                       "BEGIN it first",
	} {
		p := s.connect()
		command, rest, _ := strings.Cut(input+"|", "|")
		p.send("SEND|destination:/topic/t|receipt:before", strings.TrimSuffix(command+"|receipt:bad|"+rest, "|"))
		p.expect("RECEIPT", "receipt-id:before")
		p.fails(cause, "receipt-id:bad")
	}
	bystander.quiet()
	equal(t, s.queues(), map[string]int{})
}

func TestOperatorsAndShutdownSayWhy(t *testing.T) {
	s := start(t)
	first, second := s.connect("client-id:till"), s.connect()
	listed := s.gate.Connections()[0]
	equal(t, listed.Protocol+" "+listed.Name, "stomp till")
	listed.Close("enough")
	first.fails("enough")
	equal(t, s.server.Close(), nil)
	second.fails("shutting down")
}

func TestHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		s.dial().fails("no CONNECT frame came")
		p := s.dial()
		p.send("STOMP|accept-version:1.2|heart-beat:3000,10")
		p.expect("CONNECTED", "heart-beat:1000,3000")
		for range 10 {
			began := time.Now()
			p.raw("\n")
			if beat := must(p.in.ReadByte()); beat != '\n' || time.Since(began) > time.Second {
				t.Fatalf("got %q after %v", beat, time.Since(began))
			}
		}
		p.raw("\n")
		silent := time.Now()
		p.fails("no frame or heartbeat")
		equal(t, time.Since(silent), 6*time.Second)
	})
}

func TestAReceiptWaitsForTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		p := s.connect()
		p.do("SEND|destination:/queue/q")
		for _, frames := range [][]string{
			{"SEND|destination:/queue/q|receipt:r"},
			{"BEGIN|transaction:t", "SEND|destination:/queue/q|transaction:t", "COMMIT|transaction:t|receipt:r"},
			{"SEND|destination:/queue/q", "DISCONNECT|receipt:r"},
		} {
			hold := make(chan struct{})
			s.disk.hold.Store(&hold)
			time.AfterFunc(time.Second, func() { close(hold) })
			began := time.Now()
			p.send(frames...)
			p.expect("RECEIPT")
			equal(t, time.Since(began), time.Second)
		}
	})
}

// A frame reads the same however its bytes arrive, and the same again after being written.
// parserOf gets its input in reads of step bytes.
func parserOf(input []byte, step int, v version) *parser {
	in := new(frontend.Input)
	return &parser{in: in, version: v, maxBodyBytes: 1 << 10, fill: func() error {
		if len(input) == 0 {
			return io.EOF
		}
		in.Unread, input = input[:step], input[step:]
		return nil
	}}
}

func FuzzParser(f *testing.F) {
	for _, seed := range []string{
		wire(`SEND|destination:/exchange/a%2Fb/c|a\cb:\n\r\\||body`), wire("SEND|content-length:2||\x00\x00"), "\r\n\nACK\r\nid:1\r\n\r\n\x00",
		wire("SEND|content-length:99999999999999999999"), wire(`SEND|a:\`), "CONNECT\n:\n", "\x00",
	} {
		f.Add([]byte(seed), uint8(v12))
		f.Add([]byte(seed), uint8(v10))
	}
	f.Fuzz(func(t *testing.T, input []byte, minor uint8) {
		parse := func(input []byte, step int, v version) (frame, error) {
			return parserOf(input, step, v).next()
		}
		whole, err := parse(input, len(input), version(minor%3))
		dribbled, dribbledErr := parse(input, 1, version(minor%3))
		equal(t, dribbled, whole)
		equal(t, dribbledErr, err)
		if err != nil || len(input) > maxHeadBytes/2 {
			return
		}
		written := append(append(whole.appendHead(nil, v12), whole.body...), 0)
		equal(t, must(parse(written, len(written), v12)), whole)
		if to, err := destinationOf(&whole); err == nil {
			again := must(parseDestination(formatDestination(to.exchange, to.key)))
			equal(t, [2]string{again.exchange, again.key}, [2]string{to.exchange, to.key})
		}
	})
}
