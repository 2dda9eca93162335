package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations"
	"github.com/ferrymq/ferry/topology"
)

// A TOML block is a topology or a scenario if it has one of their keys. Otherwise, or if it
// starts with the comment "# node.toml", it is a node.toml.
//
// A topology with "network", and a scenario with "topology", are whole files; the scenario stands
// beside the ready ones. Any other is a fragment, and is completed by declaring, everywhere,
// the sites, exchanges and queues that it names and does not declare. A scenario's exchanges are also federated.
var (
	topologyKeys = []string{"network", "site", "link", "exchange", "queue", "federation", "shovel", "user", "limit"}
	scenarioKeys = []string{"topology", "duration", "seed", "wan", "machine", "publish", "consume", "subscription", "fault", "random_faults", "expect"}
	siteSetKeys  = []string{"site", "at", "from", "to", "across", "between", "isolate", "cut", "crash", "wipe"}
	faultInBlock = regexp.MustCompile(`^.*(?:block|node)\.toml:(\d+): `)
)

func tomlFaults(t *testing.T, block passage) (faults []fault) {
	var tree map[string]any
	_, _ = toml.Decode(block.text, &tree) // the real reader reports bad syntax
	has := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return tree[key] != nil })
	}
	dir, header := t.TempDir(), ""
	var err error
	switch {
	case strings.HasPrefix(strings.TrimSpace(block.text), "# node.toml") || !has(topologyKeys...) && !has(scenarioKeys...):
		writeFile(t, filepath.Join(dir, "node.toml"), block.text)
		_, err = node.LoadConfig(dir)
	case has("topology"):
		if err = os.CopyFS(dir, simulations.Files()); err == nil {
			_, err = simulations.Load(writeFile(t, filepath.Join(dir, "scenarios", "block.toml"), block.text))
		}
	case has(scenarioKeys...):
		header = "topology = 'around.toml'\n"
		if !has("duration") {
			header += "duration = '30d'\n"
		}
		writeFile(t, filepath.Join(dir, "around.toml"), "network = 'manual'\n"+missingDeclarations(tree, true))
		_, err = simulations.Load(writeFile(t, filepath.Join(dir, "block.toml"), header+block.text))
	default:
		footer := ""
		if !has("network") {
			header, footer = "network = 'manual'\n", missingDeclarations(tree, false)
		}
		if network, problems := topology.Parse("block.toml", []byte(header+block.text+footer)); network == nil {
			err = fmt.Errorf("%s", errorsAmong(problems))
		}
	}
	if err == nil {
		return nil
	}
	for text := range strings.Lines(err.Error()) {
		line := block.line
		if found := faultInBlock.FindStringSubmatch(text); found != nil {
			number, _ := strconv.Atoi(found[1]) // it is digits
			line += min(max(number-1-strings.Count(header, "\n"), 0), strings.Count(block.text, "\n"))
			text = text[len(found[0]):]
		}
		faults = append(faults, fault{line, strings.TrimSpace(text)})
	}
	return faults
}

func errorsAmong(problems []topology.Problem) (text string) {
	for _, problem := range problems {
		if !problem.Warning {
			text += problem.String() + "\n"
		}
	}
	return text
}

func missingDeclarations(tree map[string]any, federate bool) string {
	named := map[string][]string{}
	collectNames("", tree, named)
	declared := func(kind, name string) bool {
		entries, _ := tree[kind].([]map[string]any)
		return strings.HasPrefix(name, "amq.") || slices.ContainsFunc(entries, func(entry map[string]any) bool { return entry["name"] == name })
	}
	var text strings.Builder
	if tree["site"] == nil {
		sites := map[string]string{}
		for _, set := range append(named["site"], "*") {
			key, value, isLabel := strings.Cut(set, "=")
			for _, each := range []string{"1", "2"} { // so that a set can face itself
				if isLabel {
					sites[value+"-"+each] = fmt.Sprintf("labels = { %q = %q }\n", key, value)
				} else {
					sites[strings.ReplaceAll(set, "*", "any"+each)] += ""
				}
			}
		}
		for _, name := range slices.Sorted(maps.Keys(sites)) {
			fmt.Fprintf(&text, "\n[site.%q]\naddress = '%s.example:7400'\n%s", name, name, sites[name])
		}
	}
	for kind, extra := range map[string]string{"exchange": "type = 'topic'\n", "queue": ""} {
		for _, name := range slices.Compact(slices.Sorted(slices.Values(named[kind]))) {
			if name != "" && !declared(kind, name) {
				fmt.Fprintf(&text, "\n[[%s]]\nname = %q\n%s", kind, name, extra)
			}
			if federate && kind == "exchange" && name != "" {
				fmt.Fprintf(&text, "\n[[federation]]\nexchange = %q\nacross = '*'\n", name)
			}
		}
	}
	return text.String()
}

// collectNames gathers the strings under each key that names sites, an exchange or a queue.
func collectNames(key string, value any, named map[string][]string) {
	switch value := value.(type) {
	case string:
		if slices.Contains(siteSetKeys, key) {
			key = "site"
		} else if key == "dead_letter" || key == "alternate" {
			key = "exchange"
		}
		named[key] = append(named[key], value)
	case map[string]any:
		for key, inner := range value {
			collectNames(key, inner, named)
		}
	case []map[string]any:
		for _, inner := range value {
			collectNames(key, inner, named)
		}
	case []any:
		for _, inner := range value {
			collectNames(key, inner, named)
		}
	}
}
