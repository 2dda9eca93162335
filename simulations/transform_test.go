package simulations

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// pipeline has a deadband and a split at the edge, and a window and a fragile program behind them at the hub.
const pipeline = `
exchange = [{ name = "x", type = "topic" }]
queue = [
  { name = "parts", at = "b", bind = [{ exchange = "x", key = "part.#", where = "n = 2" }] },
  { name = "raw", at = "a", bind = [{ exchange = "x", key = "t.#" }] }, { name = "means", at = "b" }, { name = "same", at = "b" },
]

[[shovel]]
name = "deadband"
from = { site = "a", exchange = "x", key = "t.#" }
to = { site = "b", exchange = "x" }
jq = 'select($last == null or (.t - $last.t | fabs) >= 0.5) | {t} | with_key("part." + $key) | with_headers({n: (1, 2)})'

[[shovel]]
name = "means"
from = { site = "b", exchange = "x", key = "part.#" }
to = { site = "b", queue = "means" }
window = "10s"
jq = '{mean: (map(.t) | add / length), n: length}'

[[shovel]]
from = { site = "a", exchange = "x", key = "t.0" }
to = { site = "b", queue = "same" }
jq = 'if .t > 2 then error("hot") end'
`

func pipelineWith(t *testing.T, sites string) string {
	path := filepath.Join(t.TempDir(), "pipeline.toml")
	if err := os.WriteFile(path, []byte("network = 'n'\n"+sites+pipeline), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const twoSites = "site.a = {}\nsite.b.address = 'b.example:1'"

func TestTransformsAreExactThroughFaults(t *testing.T) {
	const traffic = `duration = "100s"
		publish = [{ at = "a", exchange = "x", key = "t.{n}", keys = 3, rate = "20/s", burst = 4, fields = { t = [1, 1.2, 2, 3] } }]
		consume = [{ queue = "parts" }, { queue = "means" }, { queue = "same" }, { queue = "raw" }]
		`
	for name, c := range map[string]struct{ sites, faults string }{
		"crashes": {twoSites, `fault = [
			{ start = "10s", for = "3s", crash = "a" }, { start = "20s", for = "15s", isolate = "a" }, { start = "37s", for = "3s", power_cut = "b" },
			{ start = "50s", for = "2s", hang_disk = "a" }, { start = "51s", for = "3s", power_cut = "a" },
			{ start = "68s", for = "12s", hang_disk = "b" }, { start = "79s", for = "3s", power_cut = "b" }]`},
		"failover": {
			"site.a.replicas = { p = 'p.example:1', q = 'q.example:1', r = 'r.example:1' }\nsite.b.replicas = { p = 's.example:1', q = 't.example:1', r = 'u.example:1' }",
			`fault = [{ start = "15s", for = "10s", power_cut = "a", replica = "leader" }, { start = "35s", for = "10s", crash = "b", replica = "leader" },
			{ start = "60s", for = "15s", isolate = "b", replica = "leader" }]`,
		},
		"a cut that stands": {twoSites, `fault = [{ start = "50s", isolate = "a" }]`},
	} {
		t.Run(name, func(t *testing.T) {
			if t.Parallel(); testing.Short() && name != "crashes" {
				t.Skip("left out by -short")
			}
			s, err := written(t, pipelineWith(t, c.sites), traffic+c.faults)
			result := mustPass(t, s, err, 1)
			all := result.report.Transforms
			if len(all) != 3 || all[0].Filtered == 0 || all[0].BytesSaved <= 0 || all[1].Merged < 5*all[1].Outputs || all[1].Outputs < 10 || all[2].Failed == 0 {
				t.Error(result)
			}
			t.Log(result)
		})
	}
}

func TestAFirstLookFeedsProgramsTheFieldsThatTheyRead(t *testing.T) {
	t.Parallel()
	s, err := FirstLook(pipelineWith(t, twoSites), nil, 30*time.Second)
	result := mustPass(t, s, err, 1)
	if deadband := result.report.Transforms[0]; deadband.Failed > 0 || deadband.Filtered == 0 || !strings.Contains(result.String(), " saved of ") {
		t.Error(result)
	}
}
