package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestWrongUsageExitsWithTwo(t *testing.T) {
	t.Parallel()
	empty := t.TempDir()
	for line, want := range map[string]string{
		"statsu":                                  "status",
		"status --nod x":                          "unknown flag",
		"status --node ftp://x":                   "http://",
		"check":                                   "TOPOLOGY is missing",
		"check a b":                               `unexpected argument "b"`,
		"init a.toml":                             "--out",
		"graph a.toml --format png":               "svg, dot or mermaid",
		"explain a.toml --from edge":              "--exchange",
		"run " + empty + " --amqp 5672":           "HOST:PORT",
		"run " + empty + " --mqtt 1883":           "HOST:PORT",
		"run " + empty + " --log-level loud":      "debug, info",
		"pub hello":                               "--exchange NAME or --queue NAME",
		"pub --queue q --key k hello":             "--key goes with --exchange",
		"pub --queue q --header novalue x":        "NAME=VALUE",
		"pub --queue q --count 0 x":               "at least 1",
		"pub --queue " + strings.Repeat("q", 256): "at most 255 bytes",
		"sub --queue q --exchange x":              "either",
		"sub --queue q --timeout 5":               "missing unit",
		"apply a.toml":                            "--operator",
		"rollback --operator x --wait -1s":        "--wait",
		"parked discard":                          "--all",
		"parked nonsense":                         "nonsense",
	} {
		ferry(t, strings.Fields(line)...).with("FERRY_NODE=http://"+freeAddress(t)).exits(2).logs(want, "--help").printsOnly("")
	}
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	var visit func(command *cobra.Command)
	visit = func(command *cobra.Command) {
		var out strings.Builder
		status := execute(strings.Fields(command.CommandPath() + " --help")[1:], nil, &out, &out)
		if status != 0 || !command.IsAdditionalHelpTopicCommand() && !strings.Contains(out.String(), "Examples:") {
			t.Errorf("%s --help: status %d, or no example:\n%s", command.CommandPath(), status, &out)
		}
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	visit(newRootCommand())
}

func TestVersion(t *testing.T) {
	t.Parallel()
	var got buildVersion
	ferry(t, "version", "--json").exits(0).decode(&got)
	ferry(t, "version").exits(0).prints("ferry "+got.Version+" (go1.", got.Platform)
}

func TestCheck(t *testing.T) {
	t.Parallel()
	ferry(t, "check", configPath("retail.toml")).exits(0).prints("is valid", "15 sites")
	ferry(t, "check", "no-such.toml").exits(1).prints("no-such.toml")

	const sites = "network = 'n'\nsite.a.address = '127.0.0.1:1'\nsite.b = {}\n"
	wrong := writeFile(t, filepath.Join(t.TempDir(), "wrong.toml"), sites+"[[queue]]\nname = 'q'\nat = 'c'\nttl = 30\n")
	ferry(t, "check", wrong).exits(1).prints(wrong+":6: ", wrong+":7: ")
	ferry(t, "graph", wrong).exits(1).logs(wrong + ":6: ").printsOnly("")
	var report struct {
		OK       bool
		Problems []struct {
			Line    int
			Warning bool
		}
	}
	ferry(t, "check", wrong, "--json").exits(1).decode(&report)
	if report.OK || len(report.Problems) != 2 {
		t.Errorf("errors: %+v", report)
	}

	pointless := writeFile(t, wrong, sites+"[[federation]]\nexchange = 'amq.topic'\nfrom = 'a'\nto = 'b'\n")
	ferry(t, "check", pointless, "--json").exits(0).decode(&report)
	if !report.OK || len(report.Problems) == 0 || !report.Problems[0].Warning {
		t.Errorf("a federation that leads to no queue: %+v", report)
	}
}

func TestGraph(t *testing.T) {
	t.Parallel()
	ring := configPath("ring.toml")
	var picture struct{ XMLName xml.Name }
	if err := xml.Unmarshal([]byte(ferry(t, "graph", ring).exits(0).stdout.String()), &picture); err != nil || picture.XMLName.Local != "svg" {
		t.Errorf("not SVG: %v, %v", picture, err)
	}
	ferry(t, "graph", ring, "--format", "dot").exits(0).prints("digraph", "news")
	ferry(t, "graph", ring, "--format", "mermaid").exits(0).prints("flowchart", "news")
}

func TestExplainAppliesSelectorsToHeaders(t *testing.T) {
	t.Parallel()
	explain := func(flags ...string) *process {
		return ferry(t, append([]string{"explain", configPath("retail.toml"), "--from", "shop-01", "--exchange", "sales", "--key", "sale.card"}, flags...)...)
	}
	explain().exits(0).prints("ledger", "london", "sales-in")
	explain("--from", "paris").exits(1).logs("paris")
	for amount, want := range map[string]int{"1200": 3, "999.5": 2, `"1200"`: 2} {
		var answer struct{ Deliveries []any }
		explain("--json", "--header", "currency=EUR", "--header", "amount="+amount).exits(0).decode(&answer)
		if len(answer.Deliveries) != want {
			t.Errorf("amount %s: want %d queues, got %v", amount, want, answer.Deliveries)
		}
	}
}

func TestInitAgainAddsSitesAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	before := map[string]string{}
	for _, folder := range []string{"hub", "edge"} {
		paths, _ := filepath.Glob(filepath.Join(network.out, folder, "*.*"))
		for _, path := range paths {
			content, _ := os.ReadFile(path)
			before[path] = string(content)
		}
	}
	network.write(network.source + "[site.annex]\n")
	network.init().prints("amqp://127.0.0.1:5672", "amqp://127.0.0.1:5674", "http://127.0.0.1:15674").logs("ferry apply")
	for path, want := range before {
		if got, err := os.ReadFile(path); err != nil || string(got) != want {
			t.Errorf("%s changed (%v)", path, err)
		}
	}
	var report struct{ Sites []struct{ Created bool } }
	ferry(t, "init", network.file, "--out", network.out, "--json").exits(0).decode(&report)
	if len(before) == 0 || len(report.Sites) != 3 || report.Sites[0].Created {
		t.Errorf("%d files, then %+v", len(before), report)
	}
}
