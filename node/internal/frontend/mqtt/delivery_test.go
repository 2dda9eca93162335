package mqtt

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
)

func TestOverlappingSubscriptionsGiveOneMessageWithEveryIdentifier(t *testing.T) {
	withSite(t, func(s *site) {
		sub, pub := s.connect("sub"), s.connect("pub")
		sub.subscribeWith(packets.SubOptions{Topic: "a/#", QoS: 0}, 7).subscribeWith(packets.SubOptions{Topic: "+/b", QoS: 1}, 300).hears("suback 00, suback 01")
		pub.publish("a/b=1", 2)
		sub.hearsBytes("\x32\x0e\x00\x03a/b\x00\x01\x05\x0b\x07\x0b\xac\x021", false)
		pub.publish("a=2", 2).publish("x/b=3", 0)
		sub.hears("a=2, x/b=3").unsubscribe("a/#").unsubscribe("a/#").hears("unsuback 00, unsuback 11")
		pub.publish("a=4", 0).publish("a/b=5", 0)
		sub.hears("a/b=5")
	})
}

func TestManySubscriptions(t *testing.T) {
	withSite(t, func(s *site) {
		client := s.connect("c")
		for i := range 2 * fewSubscriptions {
			client.subscribe(fmt.Sprint(i, "/+"), 1)
		}
		client.subscribe("0/+", 0).unsubscribe("1/+").hears("unsuback 00")
		s.connect("pub").publish("0/a=x", 1).publish("1/a=x", 1).publish("2/a=x", 1).publish("7/a=x", 1)
		client.hears("0/a=x, 2/a=x q1#2, 7/a=x q1#3")
	})
}

func TestNoLocal(t *testing.T) {
	withSite(t, func(s *site) {
		client := s.connect("c").subscribeWith(packets.SubOptions{Topic: "a/#", QoS: 1, NoLocal: true}, 0).hears("suback 01").subscribe("a/b", 0)
		client.publish("a/x=1", 1).publish("a/b=2", 1).hears("puback #1, puback #2, a/b=2")
		equal(t, "user properties", client.last.Properties.User, "[]")
		s.connect("other").publish("a/b=3", 1)
		client.hears("a/b=3 q1#2")
	})
}

func TestRetainedMessages(t *testing.T) {
	withSite(t, func(s *site) {
		s.connect("pub").publish("a/1=old!", 0).publish("a/1=new!", 1).publish("a/2=x!", 0).publish("a/3=x!", 0).publish("a/3=!", 0).publish("$a/1=x!", 1).heard()
		s.crash()
		sub, pub := s.connect("sub"), s.connect("pub")
		sub.subscribeWith(packets.SubOptions{Topic: "a/+", QoS: 1, RetainHandling: 2}, 0).hears("suback 01")
		sub.subscribeWith(packets.SubOptions{Topic: "a/+", QoS: 1, RetainHandling: 1}, 0).hears("suback 01")
		sub.subscribeWith(packets.SubOptions{Topic: "+/1", RetainHandling: 1}, 0).hears("suback 00, a/1=new!")
		sub.subscribeWith(packets.SubOptions{Topic: "a/+", QoS: 2}, 0).hears("suback 02, a/1=new! q1#2, a/2=x!")
		sub.subscribeWith(packets.SubOptions{Topic: "b", RetainAsPublished: true}, 0).hears("suback 00")
		pub.publish("a/2=live!", 0).publish("b=live!", 0).publish("b=plain", 0)
		sub.hears("a/2=live, b=live!, b=plain")
	})
}

func TestTopicsSurviveTheRoundTrip(t *testing.T) {
	withSite(t, func(s *site) {
		all, pub := s.connect("all").subscribe("#", 0), s.connect("pub")
		topics := []string{"a.b", "a/b", "a/*", "*", "a.*", ".", "/", "//", "/a/", "a b", "＃/é", "%2B", "a/$b", strings.Repeat("long/", 800)}
		var exact []*peer
		for i, topic := range topics {
			exact = append(exact, s.connect(fmt.Sprint(i)).subscribe(topic, 0))
		}
		for i, topic := range topics {
			pub.publish(topic+"=x", 0)
			all.hears(topic + "=x")
			exact[i].hears(topic + "=x")
		}
		for _, each := range exact {
			each.hears("")
		}
		dollars := s.connect("dollars").subscribe("$SYS/#", 0)
		pub.publish("$SYS/x=1", 0).publish(strings.Repeat("x", maxTopicBytes+1)+"=1", 1).hears(fmt.Sprintf("puback #%d 90", pub.lastID))
		all.hears("")
		dollars.hears("$SYS/x=1")
	})
}

func TestPropertiesSurviveTheRoundTrip(t *testing.T) {
	withSite(t, func(s *site) {
		client, long := s.connect("c").subscribe("a", 0), strings.Repeat("x", 300)
		user := func(texts ...string) (pairs []packets.User) {
			for i := 0; i < len(texts); i += 2 {
				pairs = append(pairs, packets.User{Key: texts[i], Value: texts[i+1]})
			}
			return pairs
		}
		for _, sent := range []packets.Properties{
			{ContentType: "text/plain", ResponseTopic: "re/a.b", CorrelationData: []byte{0, 255}, PayloadFormat: new(byte(1)), MessageExpiry: new(uint32(60))},
			{ContentType: long, ResponseTopic: long, CorrelationData: []byte(long)},
			{ResponseTopic: "$reply/amq.gen-1"},
			{User: user("b", "1", "a", "2", "b", "3", "", "")},
			{User: user("a", "1", "CC", "2", long, "3", headerQoS, "2", headerResponseTopic, "x")},
		} {
			client.publish("a=x", 0, sent).hears("a=x")
			equal(t, "properties", client.last.Properties, &sent)
		}
	})
}

func TestReceiveMaximumHoldsInBothDirections(t *testing.T) {
	withSite(t, func(s *site) {
		sub := s.connect("sub", func(c *packets.Connect) { c.Properties.ReceiveMaximum = new(uint16(2)) }).subscribe("a", 2)
		pub := s.connect("pub").publish("a=1", 2).publish("a=2", 1).publish("a=3", 1).publish("a=4", 1)
		sub.hears("a=1 q2#1, a=2 q1#2").ack(wire.TypePubrec, 1).hears("pubrel #1")
		sub.ack(wire.TypePubcomp, 1).hears("a=3 q1#3").ack(wire.TypePuback, 3).hears("a=4 q1#4")
		for range receiveMaximum - 1 {
			pub.publish("b=x", 2)
		}
		equal(t, "closed at the limit", strings.HasSuffix(pub.heard(), "closed"), false)
		pub.publish("b=x", 2).hears("disconnect 93, closed")
	})
}

func TestTopicAliasesAndMaximumPacketSize(t *testing.T) {
	withSite(t, func(s *site) {
		sub := s.connect("sub", func(c *packets.Connect) {
			c.Properties.TopicAliasMaximum, c.Properties.MaximumPacketSize = new(uint16(1)), new(uint32(30))
		}).subscribe("+", 1)
		alias := packets.Properties{TopicAlias: new(uint16(5))}
		pub := s.connect("pub").publish("big="+strings.Repeat("x", 30), 1).publish("a=1", 0, alias).publish("=2", 0, alias).publish("b=3", 0, alias).publish("=4", 0, alias)
		sub.hears("a=1, =2, b=3, b=4")
		equal(t, "too large, and counted", s.queue("sub").Discarded, 1)
		pub.publish("=5", 0, packets.Properties{TopicAlias: new(uint16(6))}).hears("puback #1, disconnect 82, closed")
	})
}

func TestLargeMessages(t *testing.T) {
	withSite(t, func(s *site) {
		client := s.connect("c").subscribe("a", 0)
		for _, size := range []int{120, 1020, 16380, pooledBufferBytes - 8, pooledBufferBytes, 300_000} {
			message := "a=" + strings.Repeat("0123456789", size/10+1)[:size]
			client.publish(message, 0).publish("a=end", 0).hears(message + ", a=end")
		}
	})
}

func TestASlowSubscriberLosesOnlyWhatItMay(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs tens of thousands of messages")
	}
	withSite(t, func(s *site) {
		sub, pub := s.connect("sub").subscribe("lossy", 0).subscribe("safe", 1), s.connect("pub")
		deaf := make(chan struct{})
		defer close(deaf)
		sub.mutex.Lock()
		sub.deaf = deaf
		sub.mutex.Unlock()
		pub.write(strings.Repeat("\x30\x08\x00\x05lossy\x00", 103_000)).hears("")
		before := s.queue("sub")
		if held := before.Ready + before.Unacked; held > 100_000 || before.Overflowed < 1000 {
			t.Errorf("the queue holds %d, and has dropped %d", held, before.Overflowed)
		}
		pub.publish("lossy=x", 1).publish("safe=x", 0).publish("safe=x", 1).hears("puback #1, puback #3")
		after := s.queue("sub")
		equal(t, "kept and dropped", []any{after.Ready - before.Ready, after.Overflowed - before.Overflowed}, "[1 2]")
	})
}

func TestAFullQueueRefusesWithItsReason(t *testing.T) {
	withSite(t, func(s *site) {
		other := must(s.core.Connect("/"))
		must(other.DeclareQueue(routing.QueueSpec{Name: "q", MaxLength: new(int64(1)), Overflow: new(routing.RejectNew)}, false))
		equal(t, "bind", other.Bind(routing.BindingSpec{Source: "amq.topic", Target: "q", Key: "a"}), nil)
		pub := s.connect("pub").publish("a=1", 1).publish("a=2", 2).publish("a=3", 0).publish("b=4", 1)
		pub.hears("puback #1, pubrec #2 97, puback #4 10").ack(wire.TypePubrel, 2).hears("pubcomp #2 92")
		s.dial().write(connect311+"\x32\x05\x00\x01b\x00\x01\x32\x05\x00\x01a\x00\x02\x32\x05\x00\x01b\x00\x03").hearsBytes(connack311+"\x40\x02\x00\x01", true)
	})
}

func TestSharedSubscriptions(t *testing.T) {
	withSite(t, func(s *site) {
		const filter = "$share/g/a/+"
		one, two := s.connect("one", lasting(hour)).subscribe(filter, 1), s.connect("two", lasting(hour)).subscribe(filter, 1)
		s.connect("pub").publish("a/x=1", 1).publish("a/y=2", 2).heard()
		one.hears("a/x=1 q1#32769").hangUp()
		two.hears("a/y=2 q1#32769, a/x=1 q1#32770 dup").ack(wire.TypePuback, 32769).ack(wire.TypePuback, 32770)
		two.subscribeWith(packets.SubOptions{Topic: "$share/g/b"}, 0).hears("suback 00")
		s.connect("other").publish("b=other", 0).heard()
		two.hears("b=other").unsubscribe("$share/g/b").hears("unsuback 00")
		two.unsubscribe(filter).hears("unsuback 00") // the other session is away, and still a member
		s.crash()
		s.connect("pub").publish("a/z=3", 1).hears("puback #1")
		one = s.attempt("one", lasting(hour)).hears("connack present, a/z=3 q1#32769").unsubscribe(filter).hears("unsuback 00")
		equal(t, "subscriptions", len(must(s.core.Connect("/")).Subscriptions()), 0)
		one.subscribeWith(packets.SubOptions{Topic: "$share/g/b", QoS: 2}, 0).hears("suback 01")
	})
}

func TestAMemberGetsAllThatItsSharedSubscriptionHolds(t *testing.T) {
	withSite(t, func(s *site) {
		member := s.connect("member").subscribe("$share/g/#", 1).subscribe("#", 0)
		s.connect("pub").publish("$a/b=1", 1).hears("puback #1")
		member.hears("$a/b=1 q1#32769")
	})
}

func TestSettings(t *testing.T) {
	withSite(t, func(s *site) {
		s.server.options.MaxKeepAlive, s.server.options.RefusedFilters = time.Minute, []string{"#"}
		s.server.options.Sites = func() []byte { return []byte("{}") }
		client := s.connect("c").subscribeWith(packets.SubOptions{Topic: "#"}, 0).hears("suback 80").subscribe("+/#", 0)
		equal(t, "keep-alive", *client.granted.ServerKeepAlive, 60)
		client.subscribeWith(packets.SubOptions{Topic: "$SYS/#"}, 0).hears("suback 00, $SYS/ferry/sites={}!")
		pass(80 * time.Second)
		client.send(&packets.Pingreq{}).hears("pingresp")
		pass(91 * time.Second)
		client.hears("disconnect 8d, closed")
	})
}

func TestBareProperties(t *testing.T) {
	for qos, properties := range []props.Properties{{DeliveryMode: 1}, {DeliveryMode: 2}, {DeliveryMode: 2, Headers: props.Table{{Name: headerQoS, Value: uint8(2)}}}} {
		equal(t, "encoded", []byte(bare[qos]), properties.Append(nil))
	}
}
