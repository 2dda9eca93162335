package node_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"reflect"
	"strings"
	"testing"

	amqp10 "github.com/Azure/go-amqp"
	rabbit "github.com/rabbitmq/amqp091-go"
)

// jmsClient is an AMQP 1.0 connection with one session.
type jmsClient struct {
	*amqp10.Session
	t    *testing.T
	ctx  context.Context
	conn *amqp10.Conn
}

func dialAMQP10(t *testing.T, url string, options *amqp10.ConnOptions) *jmsClient {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	conn, err := amqp10.Dial(ctx, url, options)
	check(t, err)
	t.Cleanup(func() { cancel(); _ = conn.Close() })
	session, err := conn.NewSession(ctx, nil)
	check(t, err)
	return &jmsClient{session, t, ctx, conn}
}

func (s *site) connectAMQP10() *jmsClient {
	return dialAMQP10(s.t, "amqp://guest:guest@"+s.Status().Listeners.AMQP, &amqp10.ConnOptions{ContainerID: "till"})
}

func (c *jmsClient) send(address string, m *amqp10.Message) {
	c.t.Helper()
	sender, err := c.NewSender(c.ctx, address, nil)
	check(c.t, err)
	check(c.t, sender.Send(c.ctx, m, nil))
}

func (c *jmsClient) listen(address string, options *amqp10.ReceiverOptions) *amqp10.Receiver {
	c.t.Helper()
	receiver, err := c.NewReceiver(c.ctx, address, options)
	check(c.t, err)
	return receiver
}

func (c *jmsClient) take(receiver *amqp10.Receiver) *amqp10.Message {
	c.t.Helper()
	m, err := receiver.Receive(c.ctx, nil)
	check(c.t, err)
	check(c.t, receiver.AcceptMessage(c.ctx, m))
	return m
}

func TestAnAMQP10RequestKeepsItsSectionsAcrossSitesAndIsAnswered(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b")+topicAcross)
	asker, service, old := s[0].connectAMQP10(), s[1].connectAMQP10(), s[1].connect()
	requests, replies := service.listen("topic://ask", nil), asker.listen("", &amqp10.ReceiverOptions{DynamicAddress: true})
	old.declare("copies", nil)
	old.bind("copies", "amq.topic", "ask")
	sent := &amqp10.Message{
		Properties:            &amqp10.MessageProperties{MessageID: uint64(7), ReplyTo: new(replies.Address()), ReplyToGroupID: new("g")},
		ApplicationProperties: map[string]any{"id": amqp10.UUID{1}}, Sequence: [][]any{{"a", int8(1)}}, Footer: amqp10.Annotations{"x-sum": uint64(1 << 63)},
	}
	asker.send("topic://ask", sent)

	got := service.take(requests)
	address := *got.Properties.ReplyTo
	got.Properties.ReplyTo = sent.Properties.ReplyTo
	if have, want := []any{got.Properties, got.ApplicationProperties, got.Sequence, got.Footer}, []any{sent.Properties, sent.ApplicationProperties, sent.Sequence, sent.Footer}; !reflect.DeepEqual(have, want) {
		t.Fatalf("got %+v, want %+v", have, want)
	}
	equal(t, "the origin, and the address", []any{got.Annotations["x-ferry-origin"], strings.HasPrefix(address, "/queues/amq.reply.a%2F")}, "[a true]")
	service.send(address, &amqp10.Message{Value: "on a link"})
	equal(t, "the reply", asker.take(replies).Value, "on a link")
	service.send("", &amqp10.Message{Value: "relayed", Properties: &amqp10.MessageProperties{To: &address}})
	equal(t, "the reply", asker.take(replies).Value, "relayed")

	copied := old.take("copies")
	equal(t, "the headers", copied.Headers, rabbit.Table{"id": "01000000-0000-0000-0000-000000000000", "x-ferry-origin": "a", "x-ferry-path": copied.Headers["x-ferry-path"]})
	old.publish("", copied.ReplyTo, "from 0-9-1")
	equal(t, "the reply", string(asker.take(replies).GetData()), "from 0-9-1")
}

func TestASubscriptionsSelectorHoldsAtEverySite(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	member := s[0].connectAMQP10()
	large := member.listen("orders", &amqp10.ReceiverOptions{
		Name: "audit|global", SourceCapabilities: []string{"topic", "shared", "global"}, SourceDurability: amqp10.DurabilityUnsettledState,
		Filters: []amqp10.LinkFilter{amqp10.NewSelectorFilter("amount > 10")},
	})
	n.lists("orders 1/0", s...)
	s[1].connect().publishWith("amq.topic", "orders", rabbit.Table{"amount": 5}, "small")
	s[1].connect().publishWith("amq.topic", "orders", rabbit.Table{"amount": 50}, "large")
	equal(t, "received", string(member.take(large).GetData()), "large")
	equal(t, "in the status", s[1].Status().Subscriptions[0].Selector, "amount > 10")
	n.lists("orders 1/0", s...)
	check(t, s[1].connect().trySubscribe("orders", true))
	n.until("the same topic without the selector is another subscription", func() bool { return len(s[0].Status().Subscriptions) == 2 })
}

func TestAMQP10ConnectionsAreListedCountedAndClosed(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	c := s.connectAMQP10()
	c.listen("q", &amqp10.ReceiverOptions{Name: "reader"})
	s.manage("", `
		GET connections?columns=protocol,user_provided_name,channels => 200 [{"channels":1,"protocol":"AMQP 1-0","user_provided_name":"till"}]
		GET consumers?columns=queue.name,consumer_tag => 200 [{"consumer_tag":"reader#1","queue":{"name":"q"}}]`)
	s.awaitMetrics(`ferry_connections{protocol="amqp10"} 1`)
	equal(t, "consumers", s.queue("q").Consumers, 1)
	s.manage("", "DELETE connections/username/guest => 204")
	<-c.conn.Done()
	refusedWith(t, c.conn.Err(), "amqp:connection:forced")
}

func TestAnAMQP10ClientLogsInWithItsCertificate(t *testing.T) {
	t.Parallel()
	dir, authority, roots := t.TempDir(), certify(t, "authority", nil), x509.NewCertPool()
	saveCertificate(t, dir, "ca", authority)
	saveCertificate(t, dir, "node", certify(t, "node", authority))
	roots.AddCert(authority.Leaf)
	s := configured(t, dir, `amqps = "127.0.0.1:0"
		tls_cert = "node.crt"
		tls_key = "node.key"
		tls_client_ca = "ca.crt"
		user = [{ name = "till", configure = ".*", write = ".*" }]`)
	url := "amqps://" + s.Status().Listeners.AMQPS
	holding := func(certificates ...tls.Certificate) *amqp10.ConnOptions {
		return &amqp10.ConnOptions{SASLType: amqp10.SASLTypeExternal(""), TLSConfig: &tls.Config{RootCAs: roots, ServerName: "127.0.0.1", Certificates: certificates}}
	}
	dialAMQP10(t, url, holding(*certify(t, "till", authority))).send("q", &amqp10.Message{Value: 1, Properties: &amqp10.MessageProperties{UserID: []byte("till")}})
	for _, options := range []*amqp10.ConnOptions{holding(), holding(*certify(t, "other", authority))} {
		if _, err := amqp10.Dial(t.Context(), url, options); err == nil {
			t.Error("a stranger logged in")
		}
	}
}
