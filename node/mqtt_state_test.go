package node_test

import (
	"net"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
)

func (d *device) retain(topic, payload string) {
	d.t.Helper()
	d.send(&paho.Publish{Topic: topic, QoS: 1, Retain: true, Payload: []byte(payload)})
}

func TestAnMQTTSubscriberEndsOnTheValueThatWon(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	a, b := s[0], s[1]
	var bridge, logger *device
	apart(a, func() { a.device("p").retain("setpoint", "old") }, s[1:], func() {
		bridge, logger = b.device("bridge"), b.device("logger")
		for d, handling := range map[*device]byte{bridge: 0, logger: 2} {
			options := paho.SubscribeOptions{Topic: "#", QoS: 1, RetainAsPublished: true, RetainHandling: handling}
			_, err := d.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{options}})
			check(t, err)
		}
		b.device("p").retain("setpoint", "new")
	})
	for _, d := range []*device{bridge, logger} {
		equal(t, "the winner is retained", d.gets("setpoint=new").Retain, true)
		equal(t, "the loser is retained", d.gets("setpoint=old").Retain, false)
	}
	again := bridge.gets("setpoint=new")
	equal(t, "the copy is retained", again.Retain, true)
	equal(t, "its user properties", len(again.Properties.User), 0)
	n.retains("setpoint=new", s...)
	b.device("p").send(&paho.Publish{Topic: "end", QoS: 1})
	logger.gets("end=") // it asked for no retained values
}

func TestAWillDoesNotOverwriteWhatItsClientHasSetAtAnotherSite(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	connect := func(at *site) net.Conn {
		socket, err := net.Dial("tcp", at.Status().Listeners.MQTT)
		check(t, err)
		d := &device{t: t, Client: paho.NewClient(paho.ClientConfig{Conn: socket})}
		_, err = d.Connect(t.Context(), &paho.Connect{
			ClientID: "gateway", CleanStart: true, WillMessage: &paho.WillMessage{Topic: "state", QoS: 1, Retain: true, Payload: []byte("offline")},
		})
		check(t, err)
		d.retain("state", "at-"+at.name)
		n.retains("state=at-"+at.name, s...)
		return socket
	}
	watcher := s[1].device("watcher").listen("state")
	stale := connect(s[0])
	time.Sleep(5 * time.Millisecond) // contacts are told apart to the millisecond
	current := connect(s[1])
	check(t, stale.Close())
	watcher.gets("state=at-a")
	watcher.gets("state=at-b")
	watcher.gets("state=offline")
	watcher.gets("state=at-b")
	n.retains("state=at-b", s...)
	check(t, current.Close())
	n.retains("state=offline", s...)
}

func TestAWildcardSharedSubscriptionGetsDollarTopicsFromAnotherSite(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	member := s[1].device("member").listen("$share/g/#").listen("+/x")
	n.lists("# 1/0", s...)
	s[0].device("p").send(&paho.Publish{Topic: "$app/x", QoS: 1, Payload: []byte("1")})
	member.gets("$app/x=1")
}

func TestUnsubscribingKeepsASharedSubscriptionThatASessionElsewhereStillHas(t *testing.T) {
	t.Parallel()
	const filter = "$share/g/jobs"
	n, s := start(t, sites("a", "b")+topicAcross)
	resume := func(at *site) *device {
		d, _, err := at.deviceWith(&paho.Connect{ClientID: "worker", Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))}})
		check(t, err)
		return d
	}
	unsubscribe := func(d *device) {
		_, err := d.Unsubscribe(t.Context(), &paho.Unsubscribe{Topics: []string{filter}})
		check(t, err)
	}
	away := resume(s[1]).listen(filter)
	n.lists("jobs 1/0", s...)
	away.leave()
	n.lists("jobs 0/0", s...)
	s[1].device("p").send(&paho.Publish{Topic: "jobs", QoS: 1, Payload: []byte("1")})
	n.lists("jobs 0/1", s...)
	s[1].stop()

	unsubscribe(resume(s[0]).listen(filter))
	n.lists("jobs 0/1", s[0])
	s[1].start()
	back := resume(s[1])
	back.gets("jobs=1")
	n.lists("jobs 1/0", s...)
	unsubscribe(back)
	n.lists("", s...)
}
