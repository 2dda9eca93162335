package topology

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology/endpoint"
)

const outsidePair = trio + topicX + `
[[shovel]]
name = "out"
from = { site = "c", exchange = "x" }
to = { site = "a", uri = "amqps://app@mq/eu", exchange = "far", password_env = "MQ" }
[[shovel]]
name = "in"
from = { site = "a", uri = "amqps://app@mq/eu", exchange = "far", key = "to.{site}", password_env = "MQ" }
to = { site = "c", exchange = "x" }
`

func TestOutsideEndsBecomeStandIns(t *testing.T) {
	network := mustParse(t, outsidePair)
	broker := endpoint.Broker{Address: "mq:5671", TLS: true, User: "app", Vhost: "eu", PasswordEnv: "MQ"}
	both, gateway := []string{"test/in", "test/out"}, network.SiteConfig("a")
	equal(t, gateway.Outside, []OutsideEnd{
		{Lane: "out", Staging: "amq.shovel.out", Broker: broker, Exchange: "far", Mark: "test/out", Echoes: both},
		{Lane: "in", Inbound: true, Staging: "amq.shovel.in", Broker: broker, Queue: "ferry.test.a.in", Exchange: "far", Key: "to.a", Mark: "test/in", Echoes: both},
	})
	equal(t, gateway.Vhosts, []string{"/"})
	equal(t, gateway.Shovels[0].FromExchange, "amq.shovel.in")
	equal(t, network.SiteConfig("c").Shovels[0].ToQueue, gateway.Queues[0].Name)
	equal(t, network.SiteConfig("c").Outside, nil)
}

func TestUnnamedOutsideEndsKeepTheirStoredNames(t *testing.T) {
	end := mustParse(t, trio+`
[[shovel]]
from = { site = "a", uri = "amqp://mq/eu", exchange = "x" }
to = { site = "a", queue = "q" }`).SiteConfig("a").Outside[0]
	equal(t, []string{end.Lane, end.Staging, end.Queue}, []string{"shovel:exchange:x@@mq:5672/eu>queue:q", "amq.shovel.:3e478152ad106435", "ferry.test.a.:7e9f380c35d61f60"})
}

func TestProblemsNeverRepeatAPassword(t *testing.T) {
	ends := []string{`"amqp://app:s3cret@mq"`}
	for _, keys := range []string{
		`uri = "amqp://app:s3cret@mq"`, `uri = "app:s3cret@mq"`, `uri = "amqp://app:12/s3cret@mq"`, `uri = "amqp://app:s3cret#@mq"`,
		`uri = "amqp://app:s3cret\t%zz@mq"`, `uri = "amqp://app:s3cret"`, `uri = "amqp://mq?password=s3cret"`, `uri = ["amqp://app:s3cret@mq"]`,
		`url = "amqp://app:s3cret@mq"`, `uri = "amqp://app@mq", password = "s3cret"`, `uri = "amqp://mq", password_env = "s3cret!"`,
	} {
		ends = append(ends, `{ site = "a", queue = "q", `+keys+` }`)
	}
	for _, end := range ends {
		_, problems := Parse("test.toml", []byte(trio+"\n[[shovel]]\nfrom = { site = 'a', queue = 'p' }\nto = "+end))
		if text := fmt.Sprint(problems); len(problems) != 1 || strings.Contains(text, "s3cret") {
			t.Errorf("%s: got %s", end, text)
		}
	}
}

func TestReportsShowOutsideEnds(t *testing.T) {
	network := mustParse(t, outsidePair)
	explanation, err := network.Explain(Question{From: "c", Exchange: "x", Key: "k"})
	equal(t, err, nil)
	graph, err := network.Graph("dot")
	equal(t, err, nil)
	changes := Diff(network, mustParse(t, strings.Replace(outsidePair, `"MQ"`, `"NEW"`, 1)))
	reports := fmt.Sprint(explanation, string(graph), changes)
	for _, want := range []string{
		"reaches 1 outside exchange", `exchange "far" on mq:5671/eu, reached from a`, "c -> a", "does not bring it back",
		"on the outside broker", "change shovel out from c: to password_env NEW (was MQ)",
	} {
		if !strings.Contains(reports, want) {
			t.Errorf("no %q in\n%s", want, reports)
		}
	}
}
