package mqtt

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
)

const hour = 3600

func TestNothingIsAcknowledgedBeforeItIsOnDisk(t *testing.T) {
	withSite(t, func(s *site) {
		held := func(p *peer, want string) {
			s.t.Helper()
			p.hears("")
			s.releaseDisk()
			p.hears(want)
			s.holdDisk()
		}
		defer s.releaseDisk()
		s.holdDisk()
		sub := s.attempt("sub", lasting(hour))
		held(sub, "connack")
		held(sub.subscribeWith(packets.SubOptions{Topic: "a", QoS: 2}, 0), "suback 02")
		pub := s.attempt("pub", lasting(hour))
		held(pub, "connack")
		held(pub.publish("a=1", 1).publish("nobody=2", 1), "puback #1, puback #2 10")
		held(pub.publish("a=3", 2), "pubrec #3")
		held(pub.ack(wire.TypePubrel, 3), "pubcomp #3")
		sub.hears("a=1 q1#1, a=3 q2#2")
		held(sub.ack(wire.TypePubrec, 2), "pubrel #2")
		held(sub.unsubscribe("a"), "unsuback 00")
	})
}

func TestQoS2FromAClientIsTakenOnceAcrossCrashes(t *testing.T) {
	withSite(t, func(s *site) {
		s.connect("sub", lasting(hour)).subscribe("a", 1).hangUp()
		resume := func() *peer {
			s.crash()
			return s.attempt("pub", lasting(hour)).hears("connack present")
		}
		pub := s.connect("pub", lasting(hour))
		s.holdDisk()
		pub.publish("a=first", 2).hears("")
		resume().publish("a=first", 2).hears("pubrec #1") // the first copy was lost with its receipt
		pub = resume().publish("a=first", 2).hears("pubrec #1")
		s.holdDisk()
		pub.ack(wire.TypePubrel, 1).hears("")
		resume().ack(wire.TypePubrel, 1).hears("pubcomp #1")
		resume().ack(wire.TypePubrel, 1).hears("pubcomp #1 92").publish("a=second", 2).hears("pubrec #1")
		s.attempt("sub", lasting(hour)).hears("connack present, a=first q1#1, a=second q1#2")
	})
}

func TestDeliveriesKeepTheirIdentifiersAndStagesAcrossCrashes(t *testing.T) {
	withSite(t, func(s *site) {
		resume := func(want string) *peer {
			s.t.Helper()
			s.crash()
			return s.attempt("sub", lasting(hour)).hears("connack present" + want)
		}
		sub := s.connect("sub", lasting(hour)).subscribe("a", 2)
		s.connect("pub").publish("a=1", 1).publish("a=2", 2).publish("a=3", 2).publish("a=4", 1)
		sub.hears("a=1 q1#1, a=2 q2#2, a=3 q2#3, a=4 q1#4")
		sub.ack(wire.TypePuback, 1).ack(wire.TypePubrec, 2).hears("pubrel #2")
		sub.unsubscribe("a").hears("unsuback 00") // what has begun must still be completed
		s.holdDisk()
		sub.ack(wire.TypePubrec, 3).hears("")
		resume(", pubrel #2, a=3 q2#3 dup, a=4 q1#4 dup").ack(wire.TypePubcomp, 2).ack(wire.TypePuback, 4).ack(wire.TypePubrec, 3).hears("pubrel #3")
		resume(", pubrel #3").ack(wire.TypePubcomp, 3).hears("")
		resume("")
	})
}

func TestAMessageInFlightThatExpiresFreesItsIdentifier(t *testing.T) {
	withSite(t, func(s *site) {
		sub, pub := s.connect("sub", lasting(hour)).subscribe("a", 2), s.connect("pub")
		brief := packets.Properties{MessageExpiry: new(uint32(10))}
		pub.publish("a=1", 2, brief).publish("a=2", 2).publish("a=3", 2, brief).publish("a=4", 1, packets.Properties{MessageExpiry: new(uint32(100))})
		sub.hears("a=1 q2#1, a=2 q2#2, a=3 q2#3, a=4 q1#4").hangUp()
		pass(30 * time.Second)
		sub = s.attempt("sub", lasting(hour)).hears("connack present, pubrel #1, a=2 q2#2 dup, pubrel #3, a=4 q1#4 dup")
		equal(t, "seconds left", *sub.last.Properties.MessageExpiry, 70)
	})
}

func TestAnIdentifierIsNotReusedWhileItIsInFlight(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs tens of thousands of messages")
	}
	withSite(t, func(s *site) {
		sub, pub := s.connect("sub").subscribe("a", 1), s.connect("pub")
		pub.publish("a=first", 1).write(strings.Repeat("\x30\x04\x00\x01a\x00", ownIDs-1)).publish("a=second", 1)
		heard := sub.heard()
		equal(t, "messages", strings.Count(heard, "a="), ownIDs)
		sub.ack(wire.TypePuback, 1).hears("a=second q1#1")
	})
}

func TestSessionsExpireAndLeaveNothingBehind(t *testing.T) {
	withSite(t, func(s *site) {
		s.connect("away", lasting(100)).subscribe("a", 2).publish("a=1", 2).hears("pubrec #1, a=1 q2#1").hangUp()
		s.connect("there", lasting(100), will("w", 0)).subscribe("a", 1)
		s.connect("cut short", lasting(hour)).send(&packets.Disconnect{Properties: &packets.Properties{SessionExpiryInterval: new(uint32(0))}})
		s.connect("cut short")
		pass(60 * time.Second)
		s.crash()
		pass(50 * time.Second)
		equal(t, "the queue of one that left before the crash", s.queue("away").Name, "")
		equal(t, "the queue of one that was there", s.queue("there").Name, "amq.mqtt.guest/there")
		s.crash()
		pass(51 * time.Second)
		equal(t, "stored", s.storedKeys(), "[]")
		s.connect("there", lasting(100))
	})
}

func TestALimitOnExpiryEndsSessionsThatAreAlreadyAway(t *testing.T) {
	withSite(t, func(s *site) {
		s.connect("old", lasting(math.MaxUint32)).subscribe("a", 1).hangUp()
		pass(time.Hour)
		s.longest = time.Minute
		s.crash()
		equal(t, "stored", s.storedKeys(), "[]")
		equal(t, "granted", *s.connect("new", lasting(hour)).granted.SessionExpiryInterval, 60)
	})
}

func TestABlockedPublisherIsLetGoAfterItsKeepAlive(t *testing.T) {
	withSite(t, func(s *site) {
		s.full = true
		s.crash()
		client := s.connect("c", func(c *packets.Connect) { c.KeepAlive = 10 }).subscribe("a", 1)
		client.send(&packets.Pingreq{}).hears("pingresp").publish("a=1", 1)
		pass(14 * time.Second)
		client.hears("")
		pass(2 * time.Second)
		client.hears("disconnect 97, closed")
	})
}

func TestTakeover(t *testing.T) {
	withSite(t, func(s *site) {
		watcher := s.connect("watcher").subscribe("w", 0)
		first := s.connect("c", lasting(hour), will("w", 10)).subscribe("a", 1).publish("a=1", 1).hears("puback #1, a=1 q1#1")
		second := s.attempt("c", lasting(hour), will("w", 10))
		pass(time.Minute)
		first.hears("disconnect 8e, closed")
		second.hears("connack present, a=1 q1#1 dup")
		watcher.hears("")
		third := s.attempt("c", lasting(hour), fresh)
		pass(time.Second)
		third.hears("connack").publish("a=2", 1).hears("puback #1 10")
		watcher.hears("w=gone") // its session has ended
	})
}

func TestWills(t *testing.T) {
	withSite(t, func(s *site) {
		watcher := s.connect("watcher", lasting(hour)).subscribe("w/+", 0)
		s.connect("polite", will("w/polite", 0)).send(&packets.Disconnect{}).hears("closed")
		s.connect("asks", will("w/asks", 0)).send(&packets.Disconnect{ReasonCode: 4}).hears("closed")
		s.connect("back", lasting(hour), will("w/back", 20)).hangUp()
		s.connect("brief", lasting(5), will("w/brief", 20)).hangUp()
		s.connect("slow", lasting(hour), will("w/slow", 20)).hangUp()
		silent := s.connect("silent", will("w/silent", 0), func(c *packets.Connect) { c.KeepAlive, c.WillRetain = 6, true })
		watcher.hears("w/asks=gone")
		pass(8900 * time.Millisecond)
		watcher.hears("w/brief=gone")
		pass(200 * time.Millisecond)
		silent.hears("disconnect 8d, closed")
		watcher.hears("w/silent=gone")
		s.attempt("back", lasting(hour)).hears("connack present")
		s.connect("crashed", will("w/crashed", 0))

		s.crash()
		watcher = s.attempt("watcher", lasting(hour)).hears("connack present, w/crashed=gone")
		pass(10 * time.Second)
		watcher.hears("")
		pass(2 * time.Second)
		watcher.hears("w/slow=gone")
		s.crash()
		s.attempt("watcher", lasting(hour)).hears("connack present")
		s.connect("late").subscribeWith(packets.SubOptions{Topic: "#"}, 0).hears("suback 00, w/silent=gone!")
	})
}

func TestAShutdownIsAnnouncedAndWillsWaitForTheNextStart(t *testing.T) {
	withSite(t, func(s *site) {
		s.connect("watcher", lasting(hour)).subscribe("w", 1)
		client := s.connect("c", will("w", 0))
		s.stop()
		client.hears("disconnect 8b, closed")
		s.start()
		s.attempt("watcher", lasting(hour)).hears("connack present, w=gone q1#1")
	})
}

func TestASessionsQueueIsPrivate(t *testing.T) {
	withSite(t, func(s *site) {
		locked := func() {
			s.t.Helper()
			_, err := must(s.core.Connect("/")).NewChannel(1).Get("amq.mqtt.guest/c", true)
			equal(t, "another client's get", strings.Contains(fmt.Sprint(err), "locked"), true)
		}
		client := s.connect("c", lasting(hour)).subscribe("a", 1)
		locked()
		addressed := props.Properties{Headers: props.Table{{Name: "CC", Value: []any{"amq.mqtt.guest/c"}}}}
		forged := broker.Publication{Message: message.Message{Key: "a", Properties: addressed.Append(nil)}}
		must(must(s.core.Connect("/")).NewChannel(1).Publish(s.t.Context(), []broker.Publication{forged}, broker.PublishOptions{}))
		client.hears("").hangUp()
		locked()
		s.crash()
		locked()
	})
}

func TestMailboxNamesNeverClash(t *testing.T) {
	long := strings.Repeat("é", 200)
	seen := map[string]bool{}
	for _, pair := range [][2]string{{"a", "b/c"}, {"a/b", "c"}, {"a%2Fb", "c"}, {"u", long + "1"}, {"u", long + "2"}, {"u", sessionName("u", long+"1")[len("amq.mqtt.u/"):]}} {
		name := sessionName(pair[0], pair[1])
		if seen[name] || len(name) > maxShortBytes || !wire.ValidText(name) {
			t.Errorf("%q gives %q", pair, name)
		}
		seen[name] = true
	}
}

func TestAnotherVhostAndExchange(t *testing.T) {
	withSite(t, func(s *site) {
		s.core.Vhosts.AddVhost("plant")
		s.server.options.Exchange = "things"
		as := func(user string) connectOption {
			return func(c *packets.Connect) {
				c.UsernameFlag, c.Username, c.PasswordFlag, c.Password = true, user, true, []byte("guest")
			}
		}
		equal(t, "declare", must(s.core.Connect("plant")).DeclareExchange(routing.ExchangeSpec{Name: "things", Type: routing.Topic}, false), nil)
		home, plant := s.connect("c"), s.connect("c", as("plant:guest"))
		plant.subscribe("a", 0).publish("a=1", 0).hears("a=1")
		home.publish("a=2", 1).subscribeWith(packets.SubOptions{Topic: "a"}, 0).hears("puback #1 83, suback 83")
		s.attempt("c", as("nowhere:guest")).hears("connack 87, closed")
		stranger := s.attempt("c", as("stranger"))
		pass(5 * time.Second)
		stranger.hears("connack 86, closed")
	})
}
