package topology

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestMaxDelayIsCheckedAndExplained(t *testing.T) {
	const source = `network = "test"
site = { shop = {}, relay.address = "relay.example:7400", hq.address = "hq.example:7400" }
link = [{ between = ["shop", "relay"], max_delay = "2s" }, { between = ["relay", "hq"], max_delay = %q }]
exchange = [{ name = "sales", type = "fanout" }]
queue = [{ name = "sales", at = "hq", bind = [{ exchange = "sales" }] }]
federation = [{ exchange = "sales", from = "shop", to = "hq", priority = %q }]`
	for _, bad := range []string{"11m", "0s", "soon"} {
		if parsed, _ := Parse("test.toml", fmt.Appendf(nil, source, bad, "normal")); parsed != nil {
			t.Errorf("a max_delay of %q was accepted", bad)
		}
	}
	for priority, waits := range map[string]bool{"normal": true, "urgent": false} {
		parsed, problems := Parse("test.toml", fmt.Appendf(nil, source, "5s", priority))
		if parsed == nil || parsed.LongestDelay() != 5*time.Second {
			t.Fatal(parsed, problems)
		}
		explanation, err := parsed.Explain(Question{From: "shop", Exchange: "sales"})
		if err != nil || strings.Contains(explanation.String(), "may wait up to 5s") != waits {
			t.Errorf("%s: %v, %v", priority, explanation, err)
		}
	}
}
