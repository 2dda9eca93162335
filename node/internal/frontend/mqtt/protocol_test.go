package mqtt

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/ferrymq/ferry/node/internal/frontend"
)

const (
	connect311 = "\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01c"
	connack311 = "\x20\x02\x00\x00"
)

// badPackets has the reason for which each ends a connection of MQTT 5.
var badPackets = map[string]struct{ bytes, reason string }{
	"type 0":                    {"\x00\x00", "81"},
	"reserved flags":            {"\xc1\x00", "81"},
	"endless length":            {"\x30\xff\xff\xff\xff", "81"},
	"over the size limit":       {"\x30\xff\xff\xff\x7f", "95"},
	"a second CONNECT":          {connect311, "82"},
	"a server's packet":         {"\xd0\x00", "82"},
	"AUTH":                      {"\xf0\x00", "82"},
	"QoS 3":                     {"\x36\x06\x00\x01a\x00\x01\x00", "81"},
	"identifier 0":              {"\x32\x06\x00\x01a\x00\x00\x00", "82"},
	"topic past the end":        {"\x30\x03\x00\x09a", "81"},
	"topic with a wildcard":     {"\x32\x06\x00\x01#\x00\x01\x00", "82"},
	"empty topic":               {"\x30\x03\x00\x00\x00", "82"},
	"null in a topic":           {"\x30\x04\x00\x01\x00\x00", "81"},
	"surrogate in a topic":      {"\x30\x06\x00\x03\xed\xa0\x80\x00", "81"},
	"reserved topic":            {"\x30\x0b\x00\x08$share/a\x00", "90"},
	"alias 0":                   {"\x30\x07\x00\x01a\x03\x23\x00\x00", "94"},
	"alias over the limit":      {"\x30\x07\x00\x01a\x03\x23\x00\x41", "94"},
	"unknown property":          {"\x30\x06\x00\x01a\x02\x7f\x00", "81"},
	"property twice":            {"\x30\x08\x00\x01a\x04\x01\x00\x01\x00", "82"},
	"wildcard response topic":   {"\x30\x08\x00\x01a\x04\x08\x00\x01+", "82"},
	"no filter":                 {"\x82\x03\x00\x01\x00", "82"},
	"reserved option":           {"\x82\x07\x00\x01\x00\x00\x01a\x40", "81"},
	"subscription identifier 0": {"\x82\x09\x00\x01\x02\x0b\x00\x00\x01a\x00", "82"},
	"shared with No Local":      {"\x82\x10\x00\x01\x00\x00\x0a$share/g/a\x04", "82"},
	"ping with a body":          {"\xc0\x01\x00", "81"},
	"expiry given too late":     {"\xe0\x07\x00\x05\x11\x00\x00\x00\x09", "82"},
}

func TestBadInputEndsOnlyItsOwnConnection(t *testing.T) {
	withSite(t, func(s *site) {
		bystander := s.connect("bystander").subscribe("w", 0)
		for name, bad := range badPackets {
			equal(t, name, s.connect("c", will("w", 0)).write(bad.bytes).heard(), "disconnect "+bad.reason+", closed")
			bystander.hears("w=gone")
		}
	})
}

func TestBadFiltersAreRefusedOneByOne(t *testing.T) {
	withSite(t, func(s *site) {
		request := &packets.Subscribe{PacketID: 1, Properties: &packets.Properties{}}
		for _, filter := range []string{"", "a+", "#/a", "a/b#", "$share/g", "$share//a", "$share/+/a", strings.Repeat("x", maxTopicBytes+1), "+/+/#"} {
			request.Subscriptions = append(request.Subscriptions, packets.SubOptions{Topic: filter})
		}
		s.connect("c").send(request).hears("suback " + strings.Repeat("8f", 8) + "00")
	})
}

func TestRefusedConnections(t *testing.T) {
	withSite(t, func(s *site) {
		for sent, answer := range map[string]string{
			"GET / HTTP/1.1\r\n": "",
			"\x30\x7f":           "",
			"\x10\xff\xff\x7f":   "",
			"\x10\x0d\x00\x04MQTX\x04\x02\x00\x00\x00\x01c":   "",
			"\x10\x0d\x00\x04MQTT\x04\x03\x00\x00\x00\x01c":   "",
			"\x10\x0f\x00\x06MQIsdp\x02\x02\x00\x00\x00\x01c": "\x20\x02\x00\x01",
			"\x10\x0d\x00\x04MQTT\x06\x02\x00\x00\x00\x01c":   "\x20\x02\x00\x01",
			"\x10\x0c\x00\x04MQTT\x04\x00\x00\x00\x00\x00":    "\x20\x02\x00\x02",
		} {
			s.dial().write(sent).hearsBytes(answer, true)
		}
		s.attempt("c", func(c *packets.Connect) { c.Properties.AuthMethod = "SCRAM" }).hears("connack 8c, closed")
		s.attempt("c", will("a/#", 0)).hears("connack 90, closed")
		slow := s.dial().write(connect311[:5])
		pass(frontend.HandshakeTimeout + time.Millisecond)
		slow.hears("closed")
	})
}

func TestVersion31(t *testing.T) {
	withSite(t, func(s *site) {
		const connect31 = "\x10\x0f\x00\x06MQIsdp\x03\x80\x00\x00\x00\x01c" // it announces a user, and gives none
		client := s.dial().write(connect31+"\x8a\x06\x00\x01\x00\x01a\x01").hearsBytes(connack311+"\x90\x03\x00\x01\x01", false)
		client.hangUp()
		s.connect("pub").publish("a=x", 1).heard()
		s.dial().write(connect31).hearsBytes(connack311+"\x32\x06\x00\x01a\x00\x01x", false)
		s.dial().write("\x10\x0e\x00\x06MQIsdp\x03\x02\x00\x00\x00\x00").hearsBytes("\x20\x02\x00\x02", true)
	})
}

func TestRefusalsAreLogged(t *testing.T) {
	withSite(t, func(s *site) {
		var log strings.Builder
		s.server.Logger = slog.New(slog.NewTextHandler(&log, nil))
		s.attempt("c", func(c *packets.Connect) { c.Properties.AuthMethod = "SCRAM" }).hears("connack 8c, closed")
		s.connect("c").subscribeWith(packets.SubOptions{Topic: "a+"}, 0).hears("suback 8f")
		for _, want := range []string{"refused an MQTT connection", "no enhanced authentication", "refused an MQTT subscription", "must each be a whole level"} {
			equal(t, want, strings.Contains(log.String(), want), true)
		}
	})
}

func TestVersion311(t *testing.T) {
	withSite(t, func(s *site) {
		client := s.dial()
		for _, each := range []byte(connect311 + "\x82\x0b\x00\x01\x00\x01a\x01\x00\x02a+\x00") {
			client.write(string([]byte{each}))
		}
		client.hearsBytes(connack311+"\x90\x04\x00\x01\x01\x80", false)
		s.connect("pub").publish("a=x", 2, packets.Properties{ContentType: "unsaid"})
		client.hearsBytes("\x32\x06\x00\x01a\x00\x01x", false)
		client.write("\xa2\x05\x00\x02\x00\x01a\x00").hearsBytes("\xb0\x02\x00\x02", true)

		bridge := s.dial().write(strings.Replace(connect311, "T\x04", "T\x84", 1) + "\x82\x06\x00\x01\x00\x01b\x00" + "\x30\x04\x00\x01bx")
		s.connect("pub2").publish("b=y!", 0)
		bridge.hearsBytes(connack311+"\x90\x03\x00\x01\x00"+"\x31\x04\x00\x01by", false)
	})
}

// FuzzConnection requires that whatever a client sends gets well-formed answers, and leaves the server working.
func FuzzConnection(f *testing.F) {
	f.Add("\x82\x07\x00\x01\x00\x00\x01#\x02" + "\x35\x0e\x00\x01a\x00\x01\x07\x26\x00\x01k\x00\x01vx" + "\x62\x02\x00\x01" + "\x50\x02\x00\x01" + "\x70\x02\x00\x01" + "\xc0\x00")
	f.Add("\x82\x10\x00\x01\x00\x00\x0a$share/g/a\x01" + "\x32\x06\x00\x01a\x00\x01\x00" + "\x40\x02\x80\x01" + "\xa2\x0f\x00\x02\x00\x00\x0a$share/g/a" + "\xe0\x00")
	f.Fuzz(func(t *testing.T, sent string) {
		inBubble(t, func(s *site) {
			client := s.connect("c", lasting(hour)).write(sent)
			client.heard()
			client.hangUp()
			s.attempt("c", lasting(hour)).heard()
			s.connect("other").send(&packets.Pingreq{}).hears("pingresp")
		})
	})
}
