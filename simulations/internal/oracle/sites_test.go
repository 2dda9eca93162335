package oracle

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/topology"
)

func TestOracleReadsSiteSetsAndDestinationKeys(t *testing.T) {
	for _, c := range []struct{ to, key, want string }{
		{`"s{08..10}"`, "all", "[s08 s09 s10]"},
		{`["s*", "!s{09..11}"]`, "all", "[s07 s08]"},
		{`["!pilot=yes", "!hq"]`, "all", "[s07 s09 s10 s11]"},
		{`"s*"`, "for.s09", "[s09]"},
		{`"pilot=yes"`, "for.s09", "[]"},
	} {
		parsed, problems := topology.Parse("sets", fmt.Appendf(nil, `network = "n"
			site = { hq = { address = "127.0.0.1:1" }, "s{07..11}" = {}, s08 = { labels = { pilot = "yes" } } }
			federation = [{ exchange = "amq.topic", from = "hq", to = %s, keys = ["all", "for.{to}"] }]`, c.to))
		if parsed == nil {
			t.Fatal(problems)
		}
		o, err := New(parsed)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(slices.Sorted(maps.Keys(o.federations[0].destinations("hq", c.key)))); got != c.want {
			t.Errorf("to = %s with key %s: got %s, want %s", c.to, c.key, got, c.want)
		}
	}
}
