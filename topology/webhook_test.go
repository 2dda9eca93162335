package topology

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/topology/endpoint"
)

const connectors = trio + topicX + `
[[shovel]]
name = "hook"
from = { site = "c", exchange = "x" }
to = { site = "a", uri = "https://API.example/a%2Fb/{key}?v=2", headers = { x-tenant = "north" }, token_file = "token", timeout = "5s" }
[[shovel]]
name = "log"
from = { site = "c", exchange = "x" }
to = { site = "a", uri = "kafkas://app@k1,[::1]:9", topic = "t", password_env = "K" }
`

func TestWebhookAndKafkaEnds(t *testing.T) {
	ends := mustParse(t, connectors).SiteConfig("a").Outside
	equal(t, ends[0].Broker.String(), "https://api.example:443/a%2Fb/{key}")
	equal(t, *ends[0].Broker.Webhook, endpoint.Webhook{
		Path: "/a%2Fb/{key}", Query: "v=2", Headers: map[string]string{"X-Tenant": "north"}, TokenFile: "token", Concurrency: 16, Timeout: 5 * time.Second,
	})
	equal(t, ends[1].Broker, endpoint.Broker{Protocol: endpoint.Kafka, Address: "k1:9093,[::1]:9", TLS: true, User: "app", Vhost: "/", PasswordEnv: "K", SASL: endpoint.SASLScram256})
	equal(t, []string{ends[1].Topic, ends[1].Exchange, ends[1].Sender}, []string{"t", "", "test/a"})
}

func TestReportsShowWebhooksAndKafka(t *testing.T) {
	network := mustParse(t, connectors)
	explanation, err := network.Explain(Question{From: "c", Exchange: "x", Key: "k"})
	equal(t, err, nil)
	reports := fmt.Sprint(explanation, Diff(network, mustParse(t, strings.Replace(connectors, "north", "south", 1))))
	for _, want := range []string{
		"reaches 1 webhook and 1 Kafka topic", `webhook "/a%2Fb/{key}" on api.example:443, reached from a`, `Kafka topic "t" on k1:9093`,
		`to headers X-Tenant: "south" (was X-Tenant: "north")`,
	} {
		if !strings.Contains(reports, want) {
			t.Errorf("no %q in\n%s", want, reports)
		}
	}
}

func TestConnectorProblemsNeverRepeatASecret(t *testing.T) {
	for _, keys := range []string{
		`uri = "https://app:s3cret@h/"`, `uri = "https://h/?token=s3cret"`, `uri = "https://h/#s3cret"`, `uri = "kafka://app:s3cret@k", topic = "t"`,
		`uri = "https://h", headers = { X-Api-Key = "s3cret" }`, `uri = "https://h", headers = "Authorization: s3cret"`, `uri = "https://h", token = "s3cret"`,
		`uri = "https://h", token_file = "f", token_header = "X: s3cret"`,
	} {
		_, problems := Parse("test.toml", []byte(trio+"\n[[shovel]]\nfrom = { site = 'a', queue = 'p' }\nto = { site = 'a', "+keys+" }"))
		if text := fmt.Sprint(problems); len(problems) != 1 || strings.Contains(text, "s3cret") {
			t.Errorf("%s: got %s", keys, text)
		}
	}
}
