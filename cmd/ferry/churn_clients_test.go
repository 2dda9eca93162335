package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
	"github.com/ferrymq/ferry/node"
)

type churnSite struct {
	*testSite
	site, mqtt, stomp string
	samples           []node.Status
}

func newChurnSite(network *testNetwork, name string, flags ...string) *churnSite {
	s := &churnSite{testSite: network.site(name), site: name, mqtt: freeAddress(network.t), stomp: freeAddress(network.t)}
	s.start(append(flags, "--mqtt", s.mqtt, "--stomp", s.stomp)...)
	return s
}

// steadyLoad returns a step that sends one message over the link.
func steadyLoad(edge, hub *testSite, sent, received *atomic.Int64) func(int) error {
	deliveries, err := hub.connect().Channel.Consume("inbox", "", false, false, false, false, nil)
	if err != nil {
		hub.t.Fatal(err)
	}
	go func() {
		for delivery := range deliveries {
			if delivery.Ack(false) == nil {
				received.Add(1)
			}
		}
	}()
	channel := edge.connect().Channel
	return func(round int) error {
		sent.Add(1)
		return channel.Publish("events", fmt.Sprint("load.", round), false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(numberedBody(round))})
	}
}

// visit is one client's stay. Its name is never used again, so whatever is kept by name piles up.
type visit struct {
	*churnSite
	name   string
	kind   int  // 0 to 2: which sort of queue it uses
	abrupt bool // it leaves with a message unacknowledged, and no goodbye
}

var churnVisitors = []struct {
	name     string
	interval time.Duration
	run      func(visit) error
}{
	{"amqp", time.Second, visit.overAMQP},
	{"mqtt", time.Second, visit.overMQTT},
	{"stomp", time.Second, visit.overSTOMP},
	{"http", time.Second, visit.overHTTP},
	{"stranger", 5 * time.Second, visit.asStranger},
}

func (v visit) dial(address string) (net.Conn, error) {
	socket, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	if v.abrupt {
		err = socket.(*net.TCPConn).SetLinger(0)
	}
	return socket, errors.Join(err, socket.SetDeadline(time.Now().Add(patience)))
}

func (v visit) overAMQP() error {
	client, err := amqpclient.Dial("amqp://" + v.amqp)
	if err != nil {
		return err
	}
	defer client.Abort()
	channel, name, arguments := client.Channel, []string{"", v.name, "$share/" + v.name}[v.kind], amqp.Table{}
	if v.kind == 2 {
		arguments["x-subscription-topic"] = v.name
	}
	queue, err := channel.QueueDeclare(name, false, v.kind == 1, v.kind == 0, false, arguments)
	if err == nil && v.kind != 2 {
		err = channel.QueueBind(queue.Name, v.name+".#", "amq.topic", false, nil)
	}
	if err != nil {
		return err
	}
	deliveries, err := channel.Consume(queue.Name, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	if err := errors.Join(channel.Confirm(false), channel.Publish("amq.topic", v.name, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent})); err != nil {
		return err
	}
	select {
	case delivery := <-deliveries:
		if v.abrupt {
			return nil
		}
		defer client.Close()
		return delivery.Ack(false)
	case <-time.After(patience):
		return errors.New("no delivery")
	}
}

func (v visit) overMQTT() error {
	socket, err := v.dial(v.mqtt)
	if err != nil {
		return err
	}
	defer socket.Close()
	none := &packets.Properties{}
	filter := []string{v.name + "/#", v.name + "/+", "$share/" + v.name + "/" + v.name + "/#"}[v.kind]
	for _, step := range []struct {
		send  packets.Packet
		await byte
	}{
		{&packets.Connect{
			ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: v.name, Properties: &packets.Properties{SessionExpiryInterval: new(uint32(v.kind % 2 * 5))},
			WillFlag: true, WillTopic: "wills/" + v.name, WillMessage: []byte("gone"), WillProperties: none,
		}, packets.CONNACK},
		{&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: filter, QoS: 1}}, Properties: none}, packets.SUBACK},
		{&packets.Publish{Topic: v.name + "/a", QoS: byte(v.kind), PacketID: 2, Payload: []byte("hello"), Properties: none}, packets.PUBLISH},
	} {
		if _, err := step.send.WriteTo(socket); err != nil {
			return err
		}
		for arrived := false; !arrived; {
			answer, err := packets.ReadPacket(socket)
			if err != nil {
				return err
			}
			arrived = answer.Type == step.await
		}
	}
	if !v.abrupt {
		_, err = (&packets.Disconnect{Properties: none}).WriteTo(socket)
	}
	return err
}

// converse sends each request, and reads until the phrase that follows it.
func (v visit) converse(address string, requestsAndPhrases ...string) error {
	socket, err := v.dial(address)
	if err != nil {
		return err
	}
	defer socket.Close()
	for reader := bufio.NewReader(socket); len(requestsAndPhrases) > 0; requestsAndPhrases = requestsAndPhrases[2:] {
		if _, err := io.WriteString(socket, requestsAndPhrases[0]); err != nil {
			return err
		}
		for heard := ""; !strings.Contains(heard, requestsAndPhrases[1]); {
			next, err := reader.ReadByte()
			if err != nil {
				return fmt.Errorf("%w after %q, awaiting %q", err, heard, requestsAndPhrases[1])
			}
			heard += string(rune(next))
		}
	}
	return nil
}

func (v visit) overSTOMP() error {
	sort := []string{"", "selector:n = 'a'\n", "shared-subscription:" + v.name + "\n"}[v.kind]
	steps := []string{
		"CONNECT\naccept-version:1.2\nheart-beat:60000,60000\n\n\x00", "CONNECTED",
		"SUBSCRIBE\nid:1\nack:client\ndestination:/topic/" + v.name + "\n" + sort + "receipt:r\n\n\x00", "RECEIPT",
		"SEND\ndestination:/topic/" + v.name + "\nreply-to:/temp-queue/answers\nn:a\n\nhello\x00BEGIN\ntransaction:t\n\n\x00", "hello",
	}
	if !v.abrupt {
		steps = append(steps, "DISCONNECT\nreceipt:bye\n\n\x00", "bye")
	}
	return v.converse(v.stomp, steps...)
}

func (v visit) request(method, path, headers, body string) string {
	return fmt.Sprintf("%s /api/v1%s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%s\r\n%s", method, path, v.http, len(body), headers, body)
}

func (v visit) overHTTP() error {
	if v.kind == 0 {
		return v.converse(v.http, v.request(http.MethodGet, "/exchanges/amq.topic/events?key="+v.name, "", ""), "200 OK")
	}
	queue := "/queues/" + v.name
	take := []string{v.request(http.MethodPost, queue+"/poll?wait=1m&lease=2s", "", ""), `"ack"`}
	if v.kind == 2 {
		take[0] = v.request(http.MethodGet, queue+"/events", "", "")
	}
	return errors.Join(
		v.converse(v.http, v.request(http.MethodPut, queue, "", "{}"), "200 OK", v.request(http.MethodPost, queue+"/messages", "", "1"), `"stored":1`, take[0], take[1]),
		v.converse(v.http, v.request(http.MethodDelete, queue, "", ""), "200 OK"),
	)
}

// asStranger fails to log in on each protocol, or hangs up before it has.
func (v visit) asStranger() error {
	if v.abrupt {
		return errors.Join(v.converse(v.amqp, "AMQP", ""), v.converse(v.mqtt, "\x10", ""), v.converse(v.stomp, "CONN", ""), v.converse(v.http, "GET /", ""))
	}
	if client, err := amqpclient.Dial("amqp://" + v.name + ":wrong@" + v.amqp); err == nil {
		client.Abort()
		return errors.New("a wrong password was accepted")
	}
	var connect strings.Builder
	_, err := (&packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: v.name, UsernameFlag: true, Username: v.name, Properties: &packets.Properties{}}).WriteTo(&connect)
	return errors.Join(err,
		v.converse(v.mqtt, connect.String(), "\x00\u0086"),
		v.converse(v.stomp, "CONNECT\naccept-version:1.2\nlogin:"+v.name+"\npasscode:wrong\n\n\x00", "ERROR"),
		v.converse(v.http, v.request(http.MethodGet, "/status", "Authorization: Bearer "+v.name+"\r\n", ""), "401"),
	)
}
