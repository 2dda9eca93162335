package rabbitmq

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/topology"
)

func TestPoliciesAgainstArguments(t *testing.T) {
	policy := func(name, fields, definition string) string {
		return fmt.Sprintf(`{"name": %q, "pattern": "ork", %s "definition": {%s}}`, name, fields, definition)
	}
	ttl := func(milliseconds int) string { return fmt.Sprint(`"message-ttl": `, milliseconds) }
	const isQuorum = `"x-queue-type": "quorum"`
	second, one := new(time.Second), new(int64(1))
	for name, c := range map[string]struct {
		arguments, policies, operator string
		want                          topology.Queue
		listed                        string
	}{
		"only the highest priority holds": {"", policy("a", "", `"max-length": 1`) + "," + policy("b", `"priority": 1,`, ttl(1000)), "", topology.Queue{TTL: second}, ""},
		"a tie":                           {"", policy("b", "", ttl(2000)) + "," + policy("a", "", ttl(1000)), "", topology.Queue{TTL: second}, "equal priority"},
		"for exchanges":                   {"", policy("a", `"apply-to": "exchanges",`, ttl(1000)), "", topology.Queue{}, "holds for no"},
		"for another type":                {"", policy("a", `"apply-to": "quorum_queues",`, ttl(1000)), "", topology.Queue{}, "holds for no"},
		"for its type":                    {isQuorum, policy("a", `"apply-to": "quorum_queues",`, ttl(1000)), "", topology.Queue{TTL: second}, "is replicated only if"},
		"with a key of another type":      {isQuorum, policy("a", `"priority": 9,`, `"ha-mode": "all"`) + "," + policy("b", "", ttl(1000)), "", topology.Queue{TTL: second}, ""},
		"a lower argument":                {`"x-message-ttl": 1000`, policy("a", "", ttl(2000)), "", topology.Queue{TTL: second}, ""},
		"a lower policy":                  {`"x-message-ttl": 2000`, policy("a", "", ttl(1000)), "", topology.Queue{TTL: second}, ""},
		"a lower operator policy":         {"", policy("a", "", ttl(2000)), policy("o", "", ttl(1000)), topology.Queue{TTL: second}, ""},
		"a higher operator policy":        {"", policy("a", "", ttl(1000)), policy("o", "", ttl(2000)), topology.Queue{TTL: second}, ""},
		"the argument's exchange": {`"x-dead-letter-exchange": "amq.topic"`, policy("a", "", `"dead-letter-exchange": "amq.direct", "dead-letter-routing-key": "k"`), "",
			topology.Queue{DeadLetter: "amq.topic", DeadLetterKey: "k"}, ""},
		"the default exchange": {`"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work", "x-max-length": 1, "x-overflow": "reject-publish-dlx"`, "", "",
			topology.Queue{DeadLetterDefault: true, DeadLetterKey: "work", MaxLength: one, DeadLetterRejected: true}, ""},
		"a classic queue's overflow": {`"x-overflow": "drop-head"`, policy("a", "", `"overflow": "reject-publish", "max-length": 1`), "",
			topology.Queue{MaxLength: one, Overflow: topology.DropOldest}, ""},
		"a quorum queue's overflow": {isQuorum + `, "x-overflow": "drop-head"`, policy("a", "", `"overflow": "reject-publish", "max-length": 1`), "", topology.Queue{MaxLength: one}, ""},
		"no delivery limit":         {isQuorum + `, "x-delivery-limit": -1`, policy("a", "", `"delivery-limit": 3`), "", topology.Queue{DeliveryLimit: new(int64(3))}, ""},
		"a stream":                  {`"x-queue-type": "stream", "x-max-age": "1h"`, policy("a", "", `"max-age": "1M"`), "", topology.Queue{Stream: true, MaxAge: 720 * time.Hour}, ""},
		"a single consumer":         {`"x-single-active-consumer": true`, policy("a", "", `"expires": 5`), "", topology.Queue{SingleActive: true, Expires: 5 * time.Millisecond}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			result := importSites(t, fmt.Sprintf(`"queues": [{"name": "work", "arguments": {%s}}], "policies": [%s], "operator_policies": [%s]`, c.arguments, c.policies, c.operator))
			c.want.Vhost, c.want.Name, c.want.Overflow = "/", "work", max(c.want.Overflow, topology.Reject)
			got := result.lists(c.listed).SiteConfig("a").Queues
			c.want.Quorum, c.want.ClientArguments = strings.Contains(c.arguments, isQuorum), got[0].ClientArguments
			equal(t, got, []topology.Queue{c.want})
		})
	}
}
