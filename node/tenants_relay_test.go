package node_test

import (
	"slices"
	"strings"
	"testing"
)

func TestATenantThatFloodsARelayLeavesOthersItsDisk(t *testing.T) {
	t.Parallel()
	n, all := start(t, sites("a", "b", "r")+tenants+`
		link = [{ between = ["a", "r"] }, { between = ["r", "b"] }]
		limit = [{ at = "r", disk = "3MB" }, { vhost = "red", at = "b", disk = "50kB" }]`)
	a, b, relay := all[0], all[1], all[2]
	flood := slices.Repeat([]string{strings.Repeat("x", 20_000)}, 200)
	a.connectTo("red").publish("x", "", flood...)
	n.until("the flood is held up", func() bool { return b.limit("red", "disk").Reached && relay.limit("", "disk").Used > 100_000 })

	// Lanes take turns, so the flood has had its chance to go on by the end of this.
	quiet, far := a.connectTo("blue"), b.connectTo("blue")
	for range 5 {
		quiet.publish("x", "", flood[:10]...)
		far.expect("q", flood[:10]...)
	}
	if used := relay.limit("", "disk"); used.Used > used.Limit*2/3 {
		t.Fatalf("the relay's own clients are left little room or none: %+v", used)
	}
	local := relay.connectTo("blue")
	local.declare("local", nil)
	local.publish("", "local", numbered(20)...)
	b.setLimit("red", "disk", "1GB")
	b.connectTo("red").expect("q", flood...)
}
