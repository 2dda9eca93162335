package mqtt

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
)

func (s *site) fillDisk() {
	s.full = true
	s.crash()
}

// mendDisk leaves the store time to notice.
func (s *site) mendDisk() {
	s.disk.mutex.Lock()
	s.full, s.disk.full, s.disk.fault = false, false, false
	s.disk.mutex.Unlock()
	pass(10 * time.Second)
}

func TestABlockedPublisherIsAnsweredAndCanAcknowledge(t *testing.T) {
	withSite(t, func(s *site) {
		s.connect("c", lasting(hour)).subscribe("in", 2).hangUp()
		s.connect("pub").publish("in=1", 1).publish("in=2", 2).hears("puback #1, pubrec #2")
		s.fillDisk()
		watcher := s.connect("watcher").subscribe("out", 0)
		client := s.attempt("c", lasting(hour), func(c *packets.Connect) { c.KeepAlive = 10 }).hears("connack present, in=1 q1#1, in=2 q2#2")
		client.write("\x32\x09\x00\x03out\x00\x07\x001" + "\xc0\x00").hears("pingresp")
		client.publish("out=2", 1).ack(wire.TypePuback, 1).ack(wire.TypePubrec, 2).hears("pubrel #2")
		client.ack(wire.TypePubcomp, 2)
		equal(t, "unacknowledged", s.queue("c").Unacked, 0)
		for range 4 {
			pass(10 * time.Second)
			client.send(&packets.Pingreq{}).hears("pingresp")
		}
		client.write("\x32\x09\x00\x03ou") // it ends after the wait
		s.mendDisk()
		client.hears("puback #7, puback #1").write("t\x00\x08\x003").hears("puback #8")
		watcher.hears("out=1, out=2, out=3")
	})
}

func TestABlockedPublisherIsReadOnlySoFarAhead(t *testing.T) {
	withSite(t, func(s *site) {
		s.fillDisk()
		watcher, client := s.connect("watcher").subscribe("a", 0), s.connect("c")
		var sent atomic.Int32
		var want []string
		for i := range 200 {
			want = append(want, fmt.Sprintf("a=%01000d", i))
		}
		go func() {
			for _, text := range want {
				client.publish(text, 0)
				sent.Add(1)
			}
		}()
		pass(time.Minute)
		equal(t, "the client is held back", sent.Load() < 2*maxAheadBytes/1000, true)
		s.mendDisk()
		watcher.hears(strings.Join(want, ", "))
	})
}

func TestABlockedPublisherThatHangsUpLetsGoOfItsDeliveries(t *testing.T) {
	withSite(t, func(s *site) {
		s.connect("c", lasting(hour)).subscribe("in", 1).hangUp()
		s.connect("pub").publish("in=1", 1).hears("puback #1")
		s.fillDisk()
		s.attempt("c", lasting(hour)).hears("connack present, in=1 q1#1").publish("out=1", 1).hangUp()
		pass(2 * frontend.DrainTimeout)
		equal(t, "ready again", s.queue("c").Ready, 1)
	})
}

func TestRetainedValuesWaitForRoomAndTheirSubscriberDoesNot(t *testing.T) {
	withSite(t, func(s *site) {
		s.connect("pub").publish("a=1!", 1).publish("b=2!", 1).publish("c=3!", 1).heard()
		s.fillDisk()
		client := s.connect("c").subscribe("a", 0).subscribe("b", 0).subscribe("c", 0).unsubscribe("b").hears("unsuback 00")
		client.send(&packets.Pingreq{}).hears("pingresp")
		s.mendDisk()
		client.hears("a=1!, c=3!")
	})
}

func TestAStalledDiskHoldsBackTheSubackOfALastingSession(t *testing.T) {
	withSite(t, func(s *site) {
		client := s.connect("c", lasting(hour)).subscribe("old", 1)
		s.disk.mutex.Lock()
		s.disk.fault = true
		s.disk.mutex.Unlock()
		client.subscribe("old", 1).subscribeWith(packets.SubOptions{Topic: "new", QoS: 1}, 0).hears("")
		client.send(&packets.Pingreq{}).hears("pingresp").hangUp()
		client = s.attempt("c", lasting(hour)).hears("connack present").subscribeWith(packets.SubOptions{Topic: "new", QoS: 1}, 0).hears("")
		s.mendDisk()
		client.hears("suback 01")
	})
}

func TestWillsAndSessionsKeepTimeWhileTheWallClockJumps(t *testing.T) {
	withSite(t, func(s *site) {
		const day, today = 24 * time.Hour, 26 * 365 * 24 * time.Hour
		var offset atomic.Int64
		offset.Store(int64(time.Until(time.Unix(0, 0))))
		s.clock = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
		s.crash()
		s.connect("watcher", lasting(hour)).subscribe("w", 1).hangUp()
		s.connect("c", lasting(600), will("w", 300)).subscribe("a", 1).hangUp()
		for _, to := range []time.Duration{today, today - day} {
			pass(100 * time.Second)
			s.connect("stamp", lasting(1)).hangUp() // so that the log has the time
			pass(time.Second)
			offset.Store(int64(to))
			s.crash()
		}
		pass(90 * time.Second)
		equal(t, "wills before their time", s.queue("watcher").Ready, 0)
		pass(20 * time.Second)
		equal(t, "wills", s.queue("watcher").Ready, 1)
		pass(280 * time.Second)
		equal(t, "the session is there", s.queue("c").Name != "", true)
		pass(20 * time.Second)
		equal(t, "the session is there", s.queue("c").Name != "", false)
	})
}

func TestAFailedWriteDoesNotDropABlockedPublish(t *testing.T) {
	withSite(t, func(s *site) {
		s.fillDisk()
		watcher, client, deaf := s.connect("watcher").subscribe("a", 0), s.connect("c"), make(chan struct{})
		client.mutex.Lock()
		client.deaf = deaf
		client.mutex.Unlock()
		client.publish("a=1", 1).send(&packets.Pingreq{}).hears("pingresp").send(&packets.Pingreq{})
		pass(time.Second)
		client.hangUp() // while the second answer is being written
		close(deaf)
		pass(5 * time.Second)
		s.mendDisk()
		watcher.hears("a=1")
	})
}
