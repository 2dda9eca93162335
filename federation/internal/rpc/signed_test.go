package rpc

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/federation/internal/signing/signingtest"
)

// star is some sites around the relay r, which the test can make lie.
type star struct {
	routers map[string]*Router
	lie     func(to string, msg message) []message // what r sends in place of a message
	ran     atomic.Int32
	crossed atomic.Int32
}

type starLink struct {
	*star
	from, to string
}

func (l starLink) Peer() string        { return l.to }
func (l starLink) Metered() bool       { return false }
func (l starLink) CarriedBytes() int64 { return 0 }

func (l starLink) Post(data []byte) bool {
	l.crossed.Add(1)
	go func() {
		msg, _ := decodeMessage(data)
		messages := []message{msg}
		if l.from == "r" && l.lie != nil {
			messages = l.lie(l.to, msg)
		}
		for _, msg := range messages {
			l.send(l.from, l.to, msg)
		}
	}()
	return true
}

func (s *star) send(from, to string, msg message) {
	_ = s.routers[to].Receive(starLink{s, to, from}, msg.encode())
}

func (s *star) start(t *testing.T, name string) {
	linkTo := func(peer string) Link { return starLink{s, name, peer} }
	toward := func(string) Link { return linkTo("r") }
	if name == "r" {
		toward = linkTo
	}
	router := NewRouter(t.Context(), Config{
		Self: name, IsRelay: func(site string) bool { return site == "r" }, LinkTo: linkTo, Toward: toward,
		Signer: signingtest.Signer(name, "a", "b", "c", "r"), Running: new(sync.WaitGroup),
	})
	for _, topic := range []string{"echo", "other"} {
		router.Handle(topic, func(_ context.Context, from string, body []byte) ([]byte, error) {
			if s.ran.Add(1); len(body) == 0 {
				return nil, errors.New("no")
			}
			return []byte(from + ":" + string(body)), nil
		})
	}
	s.routers[name] = router
}

func inStar(t *testing.T, test func(t *testing.T, s *star)) {
	synctest.Test(t, func(t *testing.T) {
		s := &star{routers: map[string]*Router{}}
		for _, name := range []string{"a", "b", "c", "r"} {
			s.start(t, name)
		}
		test(t, s)
	})
}

func (s *star) call(t *testing.T, to, body string) string {
	reply, err := s.routers["a"].Send(Request{To: to, Topic: "echo", Body: []byte(body)}).Wait(t.Context())
	if synctest.Wait(); err != nil {
		return "error: " + err.Error()
	}
	return string(reply.Body)
}

func isQuestion(msg message) bool { return msg.kind == kindRequest && msg.topic != challengeTopic }
func isAnswer(msg message) bool   { return msg.kind == kindReply && len(msg.body) != challengeBytes }

func (s *star) change(applies func(message) bool, change func(*message)) {
	s.lie = func(_ string, msg message) []message {
		if applies(msg) {
			change(&msg)
		}
		return []message{msg}
	}
}

func TestOnlyARelayedCallIsSigned(t *testing.T) {
	inStar(t, func(t *testing.T, s *star) {
		if got := s.call(t, "b", "x") + " " + s.call(t, "b", ""); got != "a:x error: no" {
			t.Errorf("through the relay: %s", got)
		}
		s.routers["a"].Signer, s.routers["r"].Signer = nil, nil
		s.crossed.Store(0)
		if got := s.call(t, "r", "x"); got != "a:x" || s.crossed.Load() != 2 {
			t.Errorf("to the neighbour: %s, in %d messages", got, s.crossed.Load())
		}
	})
}

func TestARelayChangesNoRequest(t *testing.T) {
	for name, change := range map[string]func(*star, *message){
		"its body":     func(_ *star, msg *message) { msg.body[len(msg.body)-1]++ },
		"its topic":    func(_ *star, msg *message) { msg.topic = "other" },
		"its id":       func(_ *star, msg *message) { msg.id++ },
		"its caller":   func(_ *star, msg *message) { msg.path[0] = "c" },
		"no signature": func(_ *star, msg *message) { msg.body = msg.body[envelopeBytes:] },
		"its site":     func(s *star, msg *message) { msg.to = "c"; s.send("r", "c", *msg) },
		"its time":     func(*star, *message) { time.Sleep(Timeout + time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			inStar(t, func(t *testing.T, s *star) {
				s.change(isQuestion, func(msg *message) { change(s, msg) })
				got := s.call(t, "b", "x")
				if time.Sleep(2 * Timeout); !strings.HasPrefix(got, "error") || s.ran.Load() != 0 {
					t.Errorf("got %q, and it ran %d times", got, s.ran.Load())
				}
			})
		})
	}
}

func TestARequestRunsOnce(t *testing.T) {
	inStar(t, func(t *testing.T, s *star) {
		var kept message
		time.Sleep(Timeout - time.Second) // so that the record of used challenges turns over meanwhile
		s.change(isQuestion, func(msg *message) { kept = *msg })
		s.call(t, "b", "x")
		for _, pause := range []time.Duration{0, 2 * time.Second, Timeout, Timeout + time.Second} {
			time.Sleep(pause)
			s.send("r", "b", kept)
		}
		synctest.Wait()
		s.start(t, "b")
		s.send("r", "b", kept)
		if synctest.Wait(); s.ran.Load() != 1 {
			t.Errorf("it ran %d times", s.ran.Load())
		}
	})
}

func TestARelayChangesNoReply(t *testing.T) {
	inStar(t, func(t *testing.T, s *star) {
		var earlier []byte
		s.change(isAnswer, func(msg *message) { earlier = slices.Clone(msg.body) })
		s.call(t, "b", "x")
		for name, change := range map[string]func(*message){
			"its body":       func(msg *message) { msg.body[len(msg.body)-1]++ },
			"no signature":   func(msg *message) { msg.body = []byte("made up") },
			"an earlier one": func(msg *message) { msg.body = earlier },
			"a failure":      func(msg *message) { msg.kind, msg.body = kindFailure, []byte("no") },
		} {
			s.change(isAnswer, change)
			if got := s.call(t, "b", "x"); got != "error: the answer lacks the signature of b" && got != "error: not verified: no" {
				t.Errorf("%s: %q", name, got)
			}
		}
	})
}

func TestARelayAnswersNoCallToANeighbour(t *testing.T) {
	inStar(t, func(t *testing.T, s *star) {
		s.routers["b"].Handle("slow", func(context.Context, string, []byte) ([]byte, error) {
			time.Sleep(time.Second)
			return []byte("true"), nil
		})
		p := s.routers["a"].Send(Request{To: "b", Topic: "slow", Path: []string{"b"}})
		s.send("r", "a", message{kind: kindReply, id: p.request.id, to: "b", path: []string{"a"}, body: []byte("made up")})
		if reply, err := p.Wait(t.Context()); string(reply.Body) != "true" {
			t.Errorf("got %q, %v", reply.Body, err)
		}
		time.Sleep(time.Second)
	})
}
