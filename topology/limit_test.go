package topology

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology/internal/fanout"
)

func TestLimitEntries(t *testing.T) {
	const tenant = trio + "\nqueue = [{ name = 'q', vhost = 'tenant' }]\n"
	before := mustParse(t, tenant+`limit = [{ memory = "1KiB" }, { vhost = "tenant", at = "a", queues = 5, publish_rate = "30/min" }]`)
	equal(t, before.Limits("a"), []Limit{{"", "memory", 1024}, {"tenant", "queues", 5}, {"tenant", "publish_rate", 0.5}})
	equal(t, before.Limits("b"), []Limit{{"", "memory", 1024}})
	after := mustParse(t, tenant+`limit = [{ memory = "1024B" }, { vhost = "tenant", at = "a", queues = 6 }]`)
	equal(t, fmt.Sprint(Diff(before, after)), "[remove limit publish_rate@tenant at a: value 0.5 change limit queues@tenant at a: value 6 (was 5)]")

	for entry, want := range map[string]string{
		`{ vhost = "tenat", queues = 1 }`: `did you mean "tenant"`,
		`{ vhost = "tenant" }`:            "sets no limit",
		`{ disk = "0B" }`:                 "cannot be zero",
		`{ memory = 512 }`:                "with a unit",
		`{ message_size = "129MiB" }`:     "128 MiB",
		`{ conections = 1 }`:              `did you mean "connections"`,
	} {
		if _, problems := Parse("test.toml", []byte(tenant+"limit = ["+entry+"]")); !strings.Contains(fmt.Sprint(problems), want) {
			t.Errorf("%s: want %q, got %v", entry, want, problems)
		}
	}
}

func FuzzLimit(f *testing.F) {
	f.Add("disk", "2GiB")
	f.Add("queues", "+5")
	f.Add("publish_rate", "1\"\nvhost = \"x")
	f.Fuzz(func(t *testing.T, name, text string) {
		if limit, err := ParseLimit("v", name, text); err == nil && (limit.Vhost != "v" || limit.Name != name || !(limit.Value > 0)) {
			t.Errorf("read %+v", limit)
		}
	})
}

func TestPatternsFullOfHashesAreComparedQuickly(t *testing.T) {
	hashes := strings.Repeat("#.a.", 60)
	equal(t, fanout.PatternsOverlap(hashes+"b", hashes+"c"), false)
	equal(t, fanout.PatternsOverlap(hashes+"b", hashes+"*"), true)
}
