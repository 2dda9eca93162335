package forward

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/message"
)

// apply gives the hub only the last of some versions.
func (h *hub) apply(sources ...string) {
	operator := must(federation.OpenOperator(filepath.Join(h.dir, "operator")))
	signed, _ := h.member.Versions()
	for _, source := range sources {
		signed = must(operator.Sign(h.parse(source), signed))
	}
	must(0, h.member.Apply(h.t.Context(), signed))
}

func TestBacklogThatAChangeRedirectedIsTaken(t *testing.T) {
	t.Parallel()
	const (
		sites = `network = "test"
			site = { hub = { address = "127.0.0.1:7400" }, edge = {}, a = {}, b = {}%s }
			queue = [{ name = "inbox" }, { name = "payroll" }, { name = "jobs" }]
			`
		shovel = `shovel = [{ name = "up", from = { site = "edge", exchange = "amq.topic", key = %q }, to = { site = %s, queue = %q } }]`
		feed   = `federation = [{ name = "up", exchange = "amq.topic", from = "edge", to = %[1]s }, { queue = "jobs", across = %[1]s }]`
		shared = "\n" + `federation = [{ queue = "jobs", across = ["hub", "a"] }]`
	)
	with, without := fmt.Sprintf(sites, ", gone = {}"), fmt.Sprintf(sites, "")
	for name, c := range map[string]struct {
		before, after, queue string
		allowed              bool
	}{
		"a shovel gets another site and key":    {with + fmt.Sprintf(shovel, "old", `"gone"`, "inbox"), without + fmt.Sprintf(shovel, "new", `"hub"`, "inbox"), "inbox", true},
		"a balanced one gets another target":    {with + fmt.Sprintf(shovel, "old", `["a", "b"]`, "inbox"), with + fmt.Sprintf(shovel, "old", `["a", "hub"]`, "jobs"), "inbox", true},
		"a balanced one into a shared queue":    {with + fmt.Sprintf(shovel, "old", `["a", "b"]`, "jobs") + shared, with + shared, "jobs", true},
		"a shared queue's home is replaced":     {with + fmt.Sprintf(feed, `["a", "gone"]`), without + fmt.Sprintf(feed, `["a", "hub"]`), "jobs", true},
		"the home is replaced by a new site":    {strings.Replace(with, `hub = { address = "127.0.0.1:7400" }, edge = {}`, `edge = { address = "127.0.0.1:7400" }`, 1) + fmt.Sprintf(feed, `["a", "gone"]`), without + fmt.Sprintf(feed, `["a", "hub"]`), "jobs", true},
		"a shovel leaves a site that stays":     {with + fmt.Sprintf(shovel, "old", `"a"`, "inbox"), with + fmt.Sprintf(shovel, "old", `"hub"`, "jobs"), "inbox", false},
		"a balanced one never led here":         {with + fmt.Sprintf(shovel, "old", `["a", "b"]`, "inbox"), with, "inbox", false},
		"a shared queue loses no site for good": {with + fmt.Sprintf(feed, `["a", "gone"]`), with + fmt.Sprintf(feed, `["a", "hub"]`), "jobs", false},
	} {
		t.Run(name, func(t *testing.T) {
			h := startHub(t, with)
			h.apply(c.before, c.after)
			sent := func(queue, key string) bool {
				return h.takes("up", header.Header{Queue: queue, Moved: true}, message.Message{Exchange: "amq.topic", Key: key})
			}
			if taken := sent(c.queue, "old"); taken != c.allowed {
				t.Errorf("taken is %v", taken)
			}
			if sent("payroll", "old") || c.queue == "inbox" && sent("inbox", "never") {
				t.Error("what no version allows is taken")
			}
		})
	}
}
