package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/store"
)

// granting allows exactly the grants, such as "read q" or "write x key".
func granting(grants ...string) func() acl.Permit {
	return func() acl.Permit {
		return acl.Permit{
			User: "ann",
			Allows: func(access acl.Access, name string) bool {
				return slices.Contains(grants, fmt.Sprint(access, " ", name))
			},
			AllowsKey: func(access acl.Access, topic, key string) bool {
				return slices.Contains(grants, fmt.Sprint(access, " ", topic, " ", key))
			},
		}
	}
}

func publishing(exchange, key string, properties props.Properties) func(*Channel) error {
	return func(s *Channel) error {
		return (&peer{Channel: s}).publish(context.Background(), []Publication{{Message: message.Message{Exchange: exchange, Key: key, Properties: properties.Append(nil)}}})
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestEachOperationNeedsAllOfItsGrantsAndNoMore(t *testing.T) {
	type operation = func(*Channel) error
	binding := routing.BindingSpec{Source: "amq.topic", Target: "q", Key: "k"}
	copies := func(header string) operation {
		return publishing("amq.topic", "k", props.Properties{Headers: props.Table{{Name: header, Value: []any{"more"}}}})
	}
	cases := []struct {
		grants string
		do     operation
	}{
		{"configure x", func(s *Channel) error {
			return s.client.DeclareExchange(routing.ExchangeSpec{Name: "x", Type: routing.Fanout}, false)
		}},
		{"configure y, read y, write x", func(s *Channel) error {
			return s.client.DeclareExchange(routing.ExchangeSpec{Name: "y", Type: routing.Fanout, Alternate: "x"}, false)
		}},
		{"configure q", func(s *Channel) error { return errorOf(s.client.DeclareQueue(routing.QueueSpec{Name: "q"}, false)) }},
		{"configure d, read d, write amq.default", func(s *Channel) error {
			return errorOf(s.client.DeclareQueue(routing.QueueSpec{Name: "d", DeadLetter: new("")}, false))
		}},
		{"write q, read amq.topic, read amq.topic k", func(s *Channel) error { return s.client.Bind(binding) }},
		{"write q, read amq.topic, read amq.topic k", func(s *Channel) error { return s.client.Unbind(binding) }},
		{"write y, read x", func(s *Channel) error {
			return s.client.Bind(routing.BindingSpec{Source: "x", Target: "y", ToExchange: true})
		}},
		{"write amq.default", publishing("", "q", props.Properties{UserID: "ann"})},
		{"write amq.topic, write amq.topic k, write amq.topic more", copies(message.HeaderCC)},
		{"write amq.topic, write amq.topic k, write amq.topic more", copies(message.HeaderBCC)},
		{"read q", func(s *Channel) error { return errorOf(s.Get("q", true)) }},
		{"read q", func(s *Channel) error { return s.Consume(ConsumerSpec{Queue: "q", Tag: "c"}) }},
		{"read q", func(s *Channel) error { return errorOf(s.client.PurgeQueue("q")) }},
		{"read q", func(s *Channel) error { _, _, err := s.client.Inspect("q").Browse("", 1); return err }},
		{"read amq.producer.p", func(s *Channel) error { return errorOf(s.Get("amq.producer.p", true)) }},
		{"write q, read amq.topic, read amq.topic k", func(s *Channel) error {
			return s.client.QueueRetained(context.Background(), "amq.topic", "k", "q", nil)
		}},
		{"configure $share/s, write $share/s, read amq.topic, read amq.topic k", func(s *Channel) error {
			return errorOf(s.client.Subscribe(routing.SubscriptionSpec{Name: "s", Exchange: "amq.topic", Topic: "k", Durable: true}))
		}},
		{"configure $share/s", func(s *Channel) error { return s.client.Unsubscribe("s") }},
		{"configure q", func(s *Channel) error { return errorOf(s.client.DeleteQueue("q", false, false)) }},
		{"configure x", func(s *Channel) error { return s.client.DeleteExchange("x", false) }},
	}
	withSite(t, func(s *site) {
		for _, c := range cases {
			grants := strings.Split(c.grants, ", ")
			for i := range grants {
				s.client.Authorize(granting(slices.Delete(slices.Clone(grants), i, i+1)...))
				err := c.do(s.Channel)
				if refused, ok := errors.AsType[*errs.Error](err); !ok || refused.Kind != errs.AccessRefused {
					t.Errorf("without %q of %q: %v", grants[i], c.grants, err)
				}
			}
			s.client.Authorize(granting(grants...))
			s.ok(c.do(s.Channel))
		}
		s.client.Authorize(granting("write amq.default"))
		s.refused(publishing("", "q", props.Properties{UserID: "bob"})(s.Channel), "authenticated user was 'ann'")
		s.client.Authorize(granting())
		s.refused(publishing("", "q", props.Properties{})(s.Channel), "write access to exchange 'amq.default'")
	})
}

func TestAMailboxLosesOnlyTheInterestsThatItsUserHasLost(t *testing.T) {
	withSite(t, func(s *site) {
		home, spec := must(s.broker.OpenSessions(session.Forever, nil)), ConnectSpec{Name: "amq.box", Lifetime: session.Forever}
		both := granting("read amq.topic", "read amq.topic a", "read amq.topic b")
		s.client.Authorize(both)
		visit := must(home.Connect(context.Background(), s.client, spec))
		for _, key := range []string{"a", "b"} {
			must(visit.Subscribe(session.Subscription{Name: key, Exchange: "amq.topic", Pattern: key}))
		}
		consumers := func() (count int) {
			s.store.Update(func(*store.Tx) { count = len(visit.Channel.consumers) })
			return count
		}
		s.client.Authorize(both)
		equal(s.t, "consumers under the same permit", consumers(), 1)
		s.client.Authorize(granting("read amq.topic", "read amq.topic a"))
		equal(s.t, "consumers under a narrower one", consumers(), 0)
		visit.Disconnect(Disconnection{})
		kept := must(home.Connect(context.Background(), s.client, spec)).Subscriptions
		equal(s.t, "kept", fmt.Sprint(len(kept), kept[0].Name), "1a")
	})
}
