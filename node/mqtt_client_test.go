package node_test

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"
)

// device is Paho's client for MQTT 5.
type device struct {
	*paho.Client
	t     *testing.T
	inbox chan *paho.Publish
}

func (s *site) device(clientID string) *device {
	s.t.Helper()
	d, _, err := s.deviceWith(&paho.Connect{ClientID: clientID, CleanStart: true})
	check(s.t, err)
	return d
}

func (s *site) deviceWith(connect *paho.Connect) (*device, *paho.Connack, error) {
	socket, err := net.Dial("tcp", s.Status().Listeners.MQTT)
	check(s.t, err)
	d := &device{t: s.t, inbox: make(chan *paho.Publish, 1<<14)}
	d.Client = paho.NewClient(paho.ClientConfig{Conn: socket, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
		func(received paho.PublishReceived) (bool, error) {
			d.inbox <- received.Packet
			return true, nil
		},
	}})
	answer, err := d.Connect(s.t.Context(), connect)
	if err == nil {
		s.t.Cleanup(d.leave)
	}
	return d, answer, err
}

func (d *device) leave() { _ = d.Disconnect(&paho.Disconnect{}) }

func (d *device) listen(filter string) *device {
	d.t.Helper()
	_, err := d.Subscribe(d.t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 2}}})
	check(d.t, err)
	return d
}

func (d *device) send(message *paho.Publish) {
	d.t.Helper()
	_, err := d.Publish(d.t.Context(), message)
	check(d.t, err)
}

func (d *device) gets(want string) *paho.Publish {
	d.t.Helper()
	message := next(d.t, d.inbox)
	equal(d.t, "message", message.Topic+"="+string(message.Payload), want)
	return message
}

func (d *device) answer(request *paho.Publish, payload string) {
	d.t.Helper()
	asked := request.Properties
	d.send(&paho.Publish{Topic: asked.ResponseTopic, QoS: 1, Payload: []byte(payload), Properties: &paho.PublishProperties{CorrelationData: asked.CorrelationData}})
}

// olderDevice is Paho's client for MQTT 3.1.1, with a session that lasts.
func olderDevice(t *testing.T, url, clientID string, secure *tls.Config) (paho3.Client, <-chan paho3.Message) {
	t.Helper()
	inbox := make(chan paho3.Message, 100)
	client := paho3.NewClient(paho3.NewClientOptions().AddBroker(url).SetClientID(clientID).SetProtocolVersion(4).SetTLSConfig(secure).
		SetCleanSession(false).SetAutoReconnect(false).SetDefaultPublishHandler(func(_ paho3.Client, message paho3.Message) { inbox <- message }))
	completes(t, client.Connect())
	t.Cleanup(func() { client.Disconnect(1000) })
	return client, inbox
}

func completes(t *testing.T, token paho3.Token) {
	t.Helper()
	if !token.WaitTimeout(patience) {
		t.Fatal("the broker did not answer")
	}
	check(t, token.Error())
}
