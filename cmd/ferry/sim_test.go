package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSim(t *testing.T) {
	const pair = "../../configs/two-sites.toml"
	folder := t.TempDir()
	scenario := func(text string) string {
		topology, err := filepath.Abs(pair)
		path := filepath.Join(folder, "scenario.toml")
		if err != nil || os.WriteFile(path, []byte("topology = '"+topology+"'\nduration = \"1m\"\n"+text), 0o600) != nil {
			t.Fatal("cannot write the scenario")
		}
		return path
	}

	report := filepath.Join(folder, "report.html")
	ferry(t, "sim", pair, "--isolate", "hub", "--for", "1m", "--json", "--seed", "4", "--log", "--report", report).exits(0).
		prints(`"passed": true`, `"seed": 4`, `"lost": 0`).logs("at=edge")
	if page, err := os.ReadFile(report); err != nil || !strings.Contains(string(page), "isolate hub") {
		t.Errorf("the report lacks the fault: %v", err)
	}
	ferry(t, "sim", scenario("expect.confirmed = 1"), "--seed", "3", "--seeds", "2").exits(1).prints("confirmed is 0, not 1", "failing seeds: 3 4")
	ferry(t, "sim", scenario("[[fault]]\nisolate = \"hob\"")).exits(1).logs("scenario.toml:4: ", `"hub"`)
	ferry(t, "sim", pair, "--explore", "--for", "1m", "--report", report).exits(0).prints("SINGLE POINT OF FAILURE", "cut edge – hub")
	ferry(t, "sim", pair, "--isolate", "edge", "--for", "3d", "--rate", "2/s", "--size", "1KiB", "--estimate", "--json").exits(0).
		prints(`"estimated": true`, `"provide_bytes"`, `"size_bytes": 1024`)
	ferry(t, "sim", pair, "--isolate", "edge", "--for", "90d", "--rate", "2/s").exits(2).logs("--estimate")
	ferry(t, "sim", "--list").exits(0).prints("bad-day\n")
	ferry(t, "sim", "bad-dya").exits(1).logs(`"bad-day"`)
	for _, wrong := range [][]string{{}, {"ring", "--isolate", "a"}, {"ring", "--seeds", "0"}, {pair, "--for", "6"}, {"ring", "--random"},
		{pair, "--estimate"}, {pair, "--explore", "--rate", "2"}, {pair, "--size", "big"}, {"ring", "--rate", "2/s"}, {"ring", "--save", folder}} {
		ferry(t, append([]string{"sim"}, wrong...)...).exits(2)
	}
}
