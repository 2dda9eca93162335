package endpoint

import (
	"testing"
)

func FuzzURI(f *testing.F) {
	for _, seed := range []string{"amqps://u@h/v", "https://h/{key}?k={key}", "kafka://u@a,b:1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if b, fault, _ := parseURI(text); fault == "" && (b.Address == "" || (b.Webhook != nil) != (b.Protocol == HTTP)) {
			t.Errorf("%q gave %+v", text, b)
		}
	})
}

func TestSpellingsOfOneURIHaveOneIdentity(t *testing.T) {
	for text, want := range map[string]string{
		"amqp://MQ": "mq:5672", "amqp://app@mq:5672/%2f": "mq:5672", "amqps://mq/eu": "mq:5671/eu", "kafka://a,[::1]:9": "a:9092,[::1]:9",
	} {
		if b, fault, _ := parseURI(text); b.Identity() != want || fault != "" {
			t.Errorf("%s: got %q %s, want %q", text, b.Identity(), fault, want)
		}
	}
}
