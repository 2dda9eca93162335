package broker

import (
	"context"
	"testing"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/replyto"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/store"
)

func (s *site) as(user string, grants ...string) *peer {
	p := s.connect()
	p.client.Authorize(func() acl.Permit {
		permit := granting(grants...)()
		permit.User, permit.AllowsKey = user, nil
		return permit
	})
	return p
}

func (p *peer) sendTo(exchange, key, body string, properties props.Properties) {
	p.ok(p.publish(context.Background(), []Publication{{Message: message.Message{
		Exchange: exchange, Key: key, Persistent: true, Properties: properties.Append(nil), Body: []byte(body),
	}}}))
}

// listening binds queue q to all of amq.topic.
func (s *site) listening() {
	s.declare(routing.QueueSpec{Name: "q", Durable: true})
	s.ok(s.client.Bind(routing.BindingSpec{Source: "amq.topic", Target: "q", Key: "#"}))
}

func TestAUserCannotHaveAnothersMessagesDroppedAsResends(t *testing.T) {
	withSite(t, func(s *site) {
		s.listening()
		s.declare(routing.QueueSpec{Name: "other", Durable: true})
		s.ok(s.client.Bind(routing.BindingSpec{Source: "amq.fanout", Target: "other"}))
		identified := props.Properties{Headers: props.Table{{Name: message.HeaderDedupeID, Value: "order-1"}}}
		numbered := func(sequence int64) props.Properties {
			return props.Properties{Headers: props.Table{{Name: message.HeaderProducer, Value: "till"}, {Name: message.HeaderSequence, Value: sequence}}}
		}
		bob := s.as("bob", "write amq.fanout")
		bob.sendTo("amq.fanout", "", "x", identified)
		bob.sendTo("amq.fanout", "", "x", numbered(1<<62))
		for range 2 {
			ann := s.as("ann", "write amq.topic", "read amq.producer.till")
			ann.sendTo("amq.topic", "k", "a", identified)
			ann.sendTo("amq.topic", "k", "b", numbered(7))
			must(ann.Get("amq.producer.till", true))
			equal(s.t, "her highest sequence", string(ann.events()[0].Message.Body), "7")
			s.restart()
		}
		s.holds("q", "a b")
	})
}

func TestAClientCannotClaimThatAMessageCameFromAnotherSite(t *testing.T) {
	withSite(t, func(s *site) {
		s.listening()
		headers := props.Table{{Name: "kept", Value: "yes"}}
		for _, name := range []string{"x-ferry-origin", "x-ferry-path", "x-ferry-retained", "x-ferry-own"} {
			s.as("ann", "write amq.topic").sendTo("amq.topic", "k", "a", props.Properties{Headers: headers.Set(name, "bank")})
			event := s.holds("q", "a")[0]
			equal(s.t, name, header(event, name), nil)
			equal(s.t, "another header", header(event, "kept"), "yes")
		}
		farewell := &session.Will{Message: message.Message{Exchange: "amq.topic", Key: "k", Body: []byte("gone")}}
		farewell.Message.Properties = (&props.Properties{Headers: headers.Set("x-ferry-origin", "bank")}).Append(nil)
		home := must(s.broker.OpenSessions(session.Forever, nil))
		must(home.Connect(context.Background(), s.as("ann", "write amq.topic").client, ConnectSpec{Name: "amq.box", Will: farewell})).Disconnect(Disconnection{})
		equal(s.t, "a farewell's origin", header(s.holds("q", "gone")[0], "x-ferry-origin"), nil)
	})
}

func TestAnAskerCannotHaveAServiceRefused(t *testing.T) {
	withSite(t, func(s *site) {
		s.listening()
		s.ok(s.client.DeclareExchange(routing.ExchangeSpec{Name: "inner", Type: routing.Fanout, Internal: true}, false))
		s.ok(s.client.Bind(routing.BindingSpec{Source: "inner", Target: "q"}))
		service := s.as("service", "write amq.default", "write inner")
		for _, address := range []string{"/topic/k", "/exchange/amq.topic/k", "/exchange/inner/k"} {
			service.sendTo("", address, "unroutable", props.Properties{})
		}
		s.as("service", "write amq.topic").sendTo("", "/topic/k", "answer", props.Properties{})
		s.holds("q", "answer")
	})
}

func TestAReplyReachesAnExchangeOnlyIfItsAskerHasARightToThat(t *testing.T) {
	withSite(t, func(s *site) {
		s.listening()
		s.declare(routing.QueueSpec{Name: "requests"})
		s.ok(s.client.Bind(routing.BindingSpec{Source: "amq.fanout", Target: "requests"}))
		for _, grant := range []string{"write amq.default", "read /topic/k", "read amq.topic", "write amq.topic"} {
			s.as("ann", "write amq.fanout", grant).sendTo("amq.fanout", "", "", props.Properties{ReplyTo: "/topic/k"})
			must(s.Get("requests", true))
			request := s.events()[0].Message
			s.store.Update(func(tx *store.Tx) { replyto.Address(tx, DefaultVhost, &request, "shop") })
			s.sendTo("", must(props.Decode(request.Properties)).ReplyTo, grant, props.Properties{})
		}
		s.sendTo("", "amq.reply.shop/00000000000000000000//topic/k", "made up", props.Properties{})
		s.holds("q", "read amq.topic write amq.topic")
	})
}

func TestAFarewellNeedsItsPermissionUntilTheClientLeaves(t *testing.T) {
	withSite(t, func(s *site) {
		s.listening()
		home := must(s.broker.OpenSessions(session.Forever, nil))
		for body, change := range map[string]func(*Client){
			"allowed":  func(*Client) {},
			"narrowed": func(c *Client) { c.Authorize(granting()) },
			"removed":  func(c *Client) { s.store.Update(c.Suspend) },
		} {
			client := s.as("ann", "write amq.topic").client
			farewell := &session.Will{Message: message.Message{Exchange: "amq.topic", Key: "k", Properties: new(props.Properties).Append(nil), Body: []byte(body)}}
			visit := must(home.Connect(context.Background(), client, ConnectSpec{Name: "amq.box", Will: farewell}))
			change(client)
			visit.Disconnect(Disconnection{})
		}
		s.holds("q", "allowed")
	})
}
