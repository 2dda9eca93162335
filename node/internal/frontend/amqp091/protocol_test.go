package amqp091

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
)

var toQueue = wire.BasicPublish{Key: "q"}

func TestMalformedInputClosesOnlyThatConnection(t *testing.T) {
	s := startSite(t)
	bystander := s.connect()
	bystander.declare("q", nil)
	method := func(payload string) []byte { return wire.AppendFrame(nil, wire.FrameMethod, 1, []byte(payload)) }
	publish := on(1, &toQueue)
	announce := func(channel uint16) []byte {
		return append(on(channel, &toQueue), header(channel, message.MaxBodyBytes, noProperties)...)
	}
	for name, c := range map[string]struct {
		code   wire.Code
		frames [][]byte
	}{
		"unknown frame type":     {501, [][]byte{wire.AppendFrame(nil, 9, 0, nil)}},
		"wrong end marker":       {501, [][]byte{[]byte("\x08\x00\x00\x00\x00\x00\x00\x00")}},
		"huge frame":             {501, [][]byte{[]byte("\x01\x00\x01\xff\xff\xff\xff")}},
		"frame over the limit":   {501, [][]byte{publish, header(1, 5000, noProperties), body(1, strings.Repeat("x", 5000))}},
		"heartbeat on a channel": {501, [][]byte{wire.AppendFrame(nil, wire.FrameHeartbeat, 1, nil)}},
		"no method id":           {501, [][]byte{method("\x00")}},
		"short arguments":        {501, [][]byte{method("\x00\x3c\x00\x28\x00\x00\x09x")}},
		"short header":           {501, [][]byte{publish, wire.AppendFrame(nil, wire.FrameHeader, 1, []byte{0, 60})}},
		"bad properties":         {501, [][]byte{publish, header(1, 0, "\x20\x00\xff\xff\xff\xff")}},
		"long body":              {501, [][]byte{publish, header(1, 1, noProperties), body(1, "xx")}},
		"server's method":        {503, [][]byte{on(1, &wire.BasicQosOk{})}},
		"publish on channel 0":   {503, [][]byte{on(0, &toQueue)}},
		"unopened channel":       {504, [][]byte{on(4, &wire.BasicAck{})}},
		"second open":            {504, [][]byte{on(1, &wire.ChannelOpen{})}},
		"header alone":           {505, [][]byte{header(1, 0, noProperties)}},
		"body before header":     {505, [][]byte{publish, body(1, "x")}},
		"method inside content":  {505, [][]byte{publish, publish}},
		"too much unfinished":    {506, [][]byte{announce(1), announce(2)}},
		"channel over the limit": {530, [][]byte{on(5, &wire.ChannelOpen{})}},
		"unknown method":         {540, [][]byte{method("\x00\x63\x00\x01")}},
		"prefetch by size":       {540, [][]byte{on(1, &wire.BasicQos{PrefetchBytes: 1})}},
	} {
		t.Run(name, func(t *testing.T) {
			r := s.dialRaw()
			r.t = t
			r.open(wire.Limits{Channels: 4, FrameBytes: 4096})
			r.send(rawMessage(3, toQueue, "before"), slices.Concat(c.frames...), rawMessage(3, toQueue, "after"))
			r.wantClose(c.code)
			r.send(on(0, &wire.ConnectionCloseOk{}))
			r.wantEnd()
			bystander.t = t
			bystander.holds("q", "before")
		})
	}
}

func TestOversizedMessageIsRefusedFromItsHeader(t *testing.T) {
	r := startSite(t).dialRaw().open(wire.Limits{})
	r.send(on(1, &toQueue), header(1, 1<<63, noProperties))
	closed := next[*wire.ChannelClose](r)
	equal(t, "code", closed.Code, wire.PreconditionFailed)
	equal(t, "cause", closed.Cause, wire.IDBasicPublish)

	// The channel ignores the rest, answers a close that crossed its own, and can then be used again.
	r.send(body(1, "x"), on(1, &wire.BasicQos{}), on(1, &wire.ChannelClose{}), on(1, &wire.ChannelCloseOk{}), on(1, &wire.ChannelOpen{}))
	next[*wire.ChannelCloseOk](r)
	next[*wire.ChannelOpenOk](r)
}

func TestBatchedErrorNamesItsOwnMethod(t *testing.T) {
	r := startSite(t).dialRaw().open(wire.Limits{})
	r.send(on(1, &wire.BasicAck{Tag: 9}), rawMessage(1, toQueue, "ignored"), on(2, &wire.BasicQos{}))
	equal(t, "cause", next[*wire.ChannelClose](r).Cause, wire.IDBasicAck)
	next[*wire.BasicQosOk](r)
}

func TestNothingOvertakesOrFollowsAConsumersReplies(t *testing.T) {
	r := startSite(t).dialRaw().open(wire.Limits{})
	r.send(on(1, &wire.QueueDeclare{Queue: "q", NoWait: true}))
	burst := bytes.Repeat(rawMessage(2, toQueue, "m"), 20)
	for round := range 40 {
		stop := on(1, &wire.BasicCancel{ConsumerTag: "tag"})
		if round%2 == 1 {
			stop = append(on(1, &wire.ChannelClose{}), on(1, &wire.ChannelOpen{})...)
		}
		r.send(burst, on(1, &wire.BasicConsume{Queue: "q", ConsumerTag: "tag"}), burst, stop, burst, on(2, &wire.BasicQos{}))
		next[*wire.BasicConsumeOk](r)
		for delivering := true; delivering; {
			_, delivering = r.method().(*wire.BasicDeliver)
		}
		if round%2 == 1 {
			next[*wire.ChannelOpenOk](r)
		}
		next[*wire.BasicQosOk](r)
	}
}

func TestMessagesOfADeadConsumerAreRedelivered(t *testing.T) {
	s := startSite(t)
	u, r := s.connect(), s.dialRaw().open(wire.Limits{})
	u.declare("q", nil)
	u.send("", "q", "m")
	r.send(on(1, &wire.BasicConsume{Queue: "q", NoWait: true}))
	equal(t, "redelivered", next[*wire.BasicDeliver](r).Redelivered, false)
	check(t, r.conn.Close())
	equal(t, "redelivered", receive(t, u.consume("q")).Redelivered, true)
}

// inBubble runs a test in virtual time, over unbuffered connections.
func inBubble(t *testing.T, test func(t *testing.T, s *site, dial func() *raw)) {
	synctest.Test(t, func(t *testing.T) {
		listener := newPipes()
		test(t, startSiteOn(t, listener), func() *raw { return listener.dial(t, "127.0.0.1") })
	})
}

func TestInterleavedChannelsSurviveAnySplitOfTheStream(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *site, dial func() *raw) {
		r, random := dial().open(wire.Limits{}), rand.New(rand.NewPCG(1, 2))
		stream := on(1, &wire.QueueDeclare{Queue: "q", NoWait: true})
		const total = 200
		content := func(i int) (properties, text string) {
			return string((&props.Properties{MessageID: strconv.Itoa(i)}).Append(nil)), strings.Repeat(strconv.Itoa(i), 1+i*i%900)
		}
		for i := 0; i < total; i += 2 {
			propertiesA, a := content(i)
			propertiesB, b := content(i + 1)
			stream = slices.Concat(stream, on(2, &toQueue), header(2, uint64(len(b)), propertiesB), on(1, &toQueue),
				body(2, b[:len(b)/2]), header(1, uint64(len(a)), propertiesA), body(1, a), body(2, b[len(b)/2:]))
		}
		for len(stream) > 0 {
			size := min(len(stream), 1+random.IntN(1<<random.IntN(14)))
			r.send(stream[:size])
			stream = stream[size:]
			time.Sleep(time.Duration(random.IntN(2)) * 2 * frontend.IdleTime) // swaps the buffer in mid-frame
		}
		r.send(on(3, &wire.BasicConsume{Queue: "q", NoWait: true}))
		for i := range total {
			next[*wire.BasicDeliver](r)
			properties, text := content(i)
			equal(t, "properties", string(must(r.frame()).Payload[12:]), properties)
			equal(t, "body", string(must(r.frame()).Payload), text)
		}
	})
}

func TestHandshakeRefusals(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site, dial func() *raw) {
		r := dial()
		r.send([]byte("GET / HTTP/1.1\r\n\r\n"))
		equal(t, "answer", string(must(io.ReadAll(r.conn))), wire.ProtocolHeader)

		listener := s.listener.(*pipes)
		listener.dial(t, "192.0.2.1").logIn().wantClose(wire.AccessRefused)
		next[*wire.ConnectionTune](listener.dial(t, "::1").logIn())

		for _, limits := range []wire.Limits{{FrameBytes: 4095}, {FrameBytes: maxFrameBytes + 1}, {Channels: maxChannels + 1}} {
			r = dial().logIn()
			next[*wire.ConnectionTune](r)
			r.send(on(0, &wire.ConnectionTuneOk{Limits: limits}))
			r.wantClose(wire.NotAllowed)
		}

		r = dial()
		r.send([]byte(wire.ProtocolHeader))
		next[*wire.ConnectionStart](r)
		r.send(on(0, &wire.ConnectionOpen{Vhost: "/"}))
		r.wantClose(wire.CommandInvalid)

		start := time.Now()
		dial().wantEnd()
		equal(t, "time allowed", time.Since(start), frontend.HandshakeTimeout)
	})
}

func TestHeartbeatsGoBothWays(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *site, dial func() *raw) {
		const interval = 4 * time.Second
		r := dial().open(wire.Limits{HeartbeatSeconds: 4})
		last := time.Now()
		for range 20 {
			equal(t, "frame", must(r.frame()).Type, wire.FrameHeartbeat)
			equal(t, "in time", time.Since(last) <= interval, true)
			r.send(wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil))
			last = time.Now()
		}
		must(io.ReadAll(r.conn))
		equal(t, "silence allowed", time.Since(last), 2*interval)
	})
}

func TestNoAckSpansANack(t *testing.T) {
	c := confirms{inBroker: &broker.Channel{ID: 1}}
	got := c.appendNack(c.appendNack(c.appendNack(c.appendNack(nil, 1), 4), 5), 9)
	got = c.appendAcks(c.appendAcks(got, 8), 10)
	want := slices.Concat(
		on(1, &wire.BasicNack{Tag: 1}), on(1, &wire.BasicNack{Tag: 4}), on(1, &wire.BasicNack{Tag: 5}), on(1, &wire.BasicNack{Tag: 9}),
		on(1, &wire.BasicAck{Tag: 3, Multiple: true}), on(1, &wire.BasicAck{Tag: 8, Multiple: true}), on(1, &wire.BasicAck{Tag: 10}),
	)
	equal(t, "frames", strconv.Quote(string(got)), strconv.Quote(string(want)))
}
