package node

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
)

func TestOnlyUsefulAddressesAreAnnounced(t *testing.T) {
	bound := Listeners{AMQP: "[::]:5672", AMQPS: "10.0.0.5:5671", STOMP: "0.0.0.0:61613", HTTP: "127.0.0.1:15672"}
	for site, want := range map[string]string{
		"":                 "",
		"hub.example:7400": "amqp://hub.example:5672 amqps://10.0.0.5:5671 stomp://hub.example:61613",
		"[::1]:7400":       "amqp://[::1]:5672 amqps://10.0.0.5:5671 stomp://[::1]:61613 http://127.0.0.1:15672",
	} {
		metadata := federation.NodeMetadata{Text: strings.Join(defaultClientAddresses(bound, site), " ") + " later://x:1", Address: site}
		if got := strings.Join(newDirectory(nil, nil).URLs(metadata), " "); got != want {
			t.Errorf("a site at %q announces %q, want %q", site, got, want)
		}
	}
	var config Config
	for _, wrong := range []string{"", "amqp://0.0.0.0:1", "amqp://[::]:1", "amqp://:1", "amqp://host", "ftp://host:1", "amqp://u:p@host:1", "amqp://a\nb:1", strings.Repeat("amqp://a:1,", 100) + "amqp://a:1"} {
		if config.Set(addressesSetting, wrong) == nil {
			t.Errorf("%q was taken", wrong)
		}
	}
	if err := config.Set(addressesSetting, "amqps://a:1, mqtt://b:2"); err != nil || !slices.Equal(config.ClientAddresses, []string{"amqps://a:1", "mqtt://b:2"}) {
		t.Errorf("got %q, %v", config.ClientAddresses, err)
	}
}
