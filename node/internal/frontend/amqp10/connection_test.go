package amqp10

import (
	"crypto/sha256"
	"encoding/base64"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/Azure/go-amqp"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func TestLoginsVhostsAndPermissionsAreTheCores(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		must(s.tryConnect(nil))
		must(s.tryConnect(&amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()}))
		sum := sha256.Sum256([]byte("saltsecret"))
		ann := topology.User{
			Name: "ann", PasswordHashes: []string{base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))},
			Permissions: []topology.Permission{{Vhost: "red", Configure: "^ann", Read: "^ann", Write: "^amq.default$"}},
		}
		s.core.Vhosts.AddVhost("red")
		s.store.Update(func(tx *store.Tx) { equal(t, s.gate.SetUsers(tx, []topology.User{ann}), nil) })
		for _, mechanism := range []amqp.SASLType{nil, amqp.SASLTypeAnonymous(), amqp.SASLTypePlain("ann", "wrong"), amqp.SASLTypeExternal("")} {
			if _, err := s.tryConnect(&amqp.ConnOptions{SASLType: mechanism, HostName: "vhost:red"}); err == nil {
				t.Fatal("a stranger got in")
			}
		}
		outside := must(s.tryConnect(&amqp.ConnOptions{SASLType: amqp.SASLTypePlain("ann", "secret"), HostName: "red"}))
		<-outside.Done()
		refusedWith(t, outside.Err(), wire.UnauthorizedAccess)

		conn := must(s.tryConnect(&amqp.ConnOptions{SASLType: amqp.SASLTypePlain("ann", "secret"), HostName: "vhost:red"}))
		u := user{must(conn.NewSession(t.Context(), nil)), t, conn}
		for _, address := range []string{"bob", "/exchanges/amq.topic/k"} {
			refusedWith(t, second(u.NewSender(t.Context(), address, nil)), wire.UnauthorizedAccess)
			refusedWith(t, second(u.NewReceiver(t.Context(), address, nil)), wire.UnauthorizedAccess)
		}
		forged := &amqp.Message{Value: "x", Properties: &amqp.MessageProperties{UserID: []byte("bob")}}
		refusedWith(t, u.sender("ann-1").Send(t.Context(), forged, nil), wire.PreconditionFailed)
		u.send("ann-1", "mine")
		u.hears(u.receiver("ann-1", amqp.ReceiverOptions{}), "mine")

		s.store.Update(func(tx *store.Tx) { equal(t, s.gate.SetUsers(tx, nil), nil) })
		<-conn.Done()
		refusedWith(t, conn.Err(), wire.ConnectionForced)
	})
}

func TestPlainMayWaitForAChallenge(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		p := s.listen(len(wire.SASLHeader))
		first := wire.BeginFrame([]byte(wire.SASLHeader), 0, wire.SASLInit)
		first.Symbol("PLAIN")
		p.write(first.EndFrame(0))
		p.expect(wire.SASLMechanisms)
		p.expect(wire.SASLChallenge)
		response := wire.BeginFrame(nil, 0, wire.SASLResponse)
		response.Binary([]byte("\x00guest\x00guest"))
		p.write(response.EndFrame(0))
		outcome := p.expect(wire.SASLOutcome)
		equal(t, outcome.Fields.Uint(9), uint32(saslOK))
	})
}

func TestBothSidesKeepTheirIdleTimeouts(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		conn := must(s.tryConnect(&amqp.ConnOptions{IdleTimeout: time.Second}))
		silent, began := s.peer(512, 1), time.Now()
		silent.closedWith(wire.ResourceLimitExceeded)
		equal(t, time.Since(began), idleTimeout)
		time.Sleep(3 * idleTimeout)
		must(conn.NewSession(t.Context(), nil))
	})
}

func TestAShutdownIsAnnounced(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		p := s.peer(512, 1)
		s.stop()
		p.closedWith(wire.ConnectionForced)
		s.start()
	})
}

func TestASessionOverTheLimitIsEndedAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.limit(quota.Limits{quota.Channels: 1})
		u := s.connect()
		extra := must(u.conn.NewSession(t.Context(), nil))
		synctest.Wait()
		refusedWith(t, second(extra.NewSender(t.Context(), "q", nil)), wire.ResourceLimitExceeded)
		u.send("q", "still works")
	})
}

func badInputs() map[string]struct {
	frames []byte
	want   wire.Condition
} {
	message := func(payload string) []byte { return transfer(wire.Transfer{First: true}, []byte(payload)) }
	return map[string]struct {
		frames []byte
		want   wire.Condition
	}{
		"a huge frame":         {[]byte("\x7f\xff\xff\xff\x02\x00\x00\x00"), wire.FramingError},
		"a tiny frame":         {[]byte("\x00\x00\x00\x04\x02\x00\x00\x00"), wire.FramingError},
		"a SASL frame":         {[]byte("\x00\x00\x00\x0c\x02\x01\x00\x00\x00\x53\x41\x45"), wire.FramingError},
		"no performative":      {[]byte("\x00\x00\x00\x09\x02\x00\x00\x00\x40"), wire.DecodeError},
		"an unknown type":      {[]byte("\x00\x00\x00\x0c\x02\x00\x00\x00\x00\x53\x12\xff"), wire.DecodeError},
		"a missing field":      {[]byte("\x00\x00\x00\x0c\x02\x00\x00\x00\x00\x53\x12\x45"), wire.InvalidField},
		"a second open":        {(&wire.Open{}).Append(nil), wire.IllegalState},
		"a second begin":       {(&wire.Begin{}).Append(nil, 0), wire.IllegalState},
		"a channel too high":   {(&wire.Begin{}).Append(nil, 11), wire.FramingError},
		"no session":           {(&wire.Detach{}).Append(nil, 1), wire.IllegalState},
		"a handle in use":      {(&wire.Attach{Target: target("q")}).Append(nil, 0), wire.HandleInUse},
		"no link":              {transfer(wire.Transfer{Handle: 7, First: true}, nil), wire.UnattachedHandle},
		"no delivery id":       {transfer(wire.Transfer{}, nil), wire.InvalidField},
		"mixed deliveries":     {slices.Concat(transfer(wire.Transfer{First: true, More: true}, nil), transfer(wire.Transfer{First: true, ID: 1}, nil)), wire.IllegalState},
		"a backward range":     {(&wire.Disposition{Receiver: true, First: 2, Last: 1, Settled: true}).Append(nil, 0), wire.InvalidField},
		"no section":           {message("\xa1\x01x"), wire.DecodeError},
		"a cut section":        {message("\x00\x53\x75\xa0\x05x"), wire.DecodeError},
		"sections out of turn": {message("\x00\x53\x75\xa0\x00\x00\x53\x70\x45"), wire.DecodeError},
		"not UTF-8":            {message("\x00\x53\x77\xa1\x01\xff"), wire.DecodeError},
		"a false count":        {message("\x00\x53\x77\xd0\x00\x00\x00\x04\xff\xff\xff\xff"), wire.DecodeError},
		"endless nesting":      {message("\x00\x53\x77" + strings.Repeat("\x00\x40", 1000) + "\x40"), wire.DecodeError},
	}
}

func TestBadInputClosesThatConnectionWithTheProtocolsError(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		bystander := s.connect()
		for name, bad := range badInputs() {
			t.Log(name)
			p := s.peer(512, 1)
			p.attachSender(0, target("q"))
			p.write(bad.frames)
			p.closedWith(bad.want)
		}
		bystander.send("q", "fine")
		s.holds("q 1+0")

		early := s.listen(len(wire.ProtocolHeader))
		early.write((&wire.Open{MaxFrameBytes: 100}).Append([]byte(wire.ProtocolHeader)))
		early.expect(wire.OpenType)
		early.closedWith(wire.InvalidField)

		secure := s.dial()
		must(secure.Write([]byte("AMQP\x02\x01\x00\x00")))
		equal(t, string(must(io.ReadAll(secure))), wire.SASLHeader)
	})
}

// FuzzConnection sends anything on a connection that has a link of each kind. The server must answer with valid frames, of which close is the last.
func FuzzConnection(f *testing.F) {
	for _, bad := range badInputs() {
		f.Add(bad.frames)
	}
	inTransaction := wire.State{Outcome: wire.Accepted, Transaction: []byte("\x00\x00\x00\x00\x00\x00\x00\x01")}
	f.Add(slices.Concat(
		transfer(wire.Transfer{Handle: 2, First: true}, control(wire.DeclareType, nil, false)),
		transfer(wire.Transfer{First: true, ID: 1, State: inTransaction}, data("x")),
		(&wire.Flow{IncomingWindow: 9, OnLink: true, Handle: 1, Credit: 5, Drain: true}).Append(nil, 0),
		(&wire.Disposition{Receiver: true, Settled: true, State: inTransaction}).Append(nil, 0),
		transfer(wire.Transfer{Handle: 2, First: true, ID: 2}, control(wire.DischargeType, inTransaction.Transaction, false)),
		(&wire.Detach{Handle: 1, Closed: true}).Append(nil, 0), wire.AppendEnding(nil, 0, wire.EndType, nil)))
	f.Fuzz(func(t *testing.T, frames []byte) {
		inBubble(t, func(t *testing.T, s *site) {
			s.declare(routing.QueueSpec{Name: "q"})
			s.connect().send("q", "one", "two")
			p := s.peer(512, 1)
			p.attachSender(0, target("q"))
			p.attachReceiver(1, "q")
			p.attachSender(2, coordinator())
			p.write(frames)
			var last wire.Frame
			for frame := range p.frames {
				must(wire.CutFrame(frame, 512, &last))
			}
			equal(t, last.Performative, wire.CloseType)
			s.connect().send("q", "three")
		})
	})
}
