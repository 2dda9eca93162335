package main

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
)

func TestMQTTsQoS2SurvivesSIGKILLAtEveryStep(t *testing.T) {
	t.Parallel()
	site, address := newNetwork(t, "two-sites.toml").site("edge"), freeAddress(t)
	var socket net.Conn
	// exchange sends a packet, and expects these in return.
	exchange := func(packet packets.Packet, want ...string) {
		t.Helper()
		if _, err := packet.WriteTo(socket); err != nil {
			t.Fatal(err)
		}
		for _, each := range want {
			answer, err := packets.ReadPacket(socket)
			if err != nil {
				t.Fatal(err)
			}
			got := fmt.Sprint(answer.PacketType(), " ", answer.PacketID())
			if message, ok := answer.Content.(*packets.Publish); ok {
				got += " " + string(message.Payload)
			}
			if got != each {
				t.Fatalf("got %s, want %s", got, each)
			}
		}
	}
	restart := func(want ...string) {
		t.Helper()
		if socket != nil {
			site.kill()
			socket.Close()
		}
		site.start("--mqtt", address)
		var err error
		if socket, err = net.Dial("tcp", address); err != nil {
			t.Fatal(err)
		}
		_ = socket.SetDeadline(time.Now().Add(time.Minute))
		connect := &packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: "c", Properties: &packets.Properties{SessionExpiryInterval: new(uint32(600))}}
		exchange(connect, append([]string{"CONNACK 0"}, want...)...)
	}
	publish := func(payload string) packets.Packet {
		return &packets.Publish{Topic: "a", QoS: 2, PacketID: 9, Payload: []byte(payload), Properties: &packets.Properties{}}
	}

	restart()
	defer func() { socket.Close() }()
	exchange(&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: "a", QoS: 2}}, Properties: &packets.Properties{}}, "SUBACK 1")
	exchange(publish("first"), "PUBREC 9", "PUBLISH 1 first")
	restart("PUBLISH 1 first")
	exchange(publish("first"), "PUBREC 9")
	exchange(&packets.Pubrec{PacketID: 1}, "PUBREL 1")
	exchange(&packets.Pubrel{PacketID: 9}, "PUBCOMP 9")
	restart("PUBREL 1")
	exchange(&packets.Pubcomp{PacketID: 1})
	exchange(publish("second"), "PUBREC 9", "PUBLISH 2 second")
}
