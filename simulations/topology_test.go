package simulations

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/BurntSushi/toml"

	"github.com/ferrymq/ferry/topology"
)

const everyKey = "testdata/every-key.toml"

// keysByTable gathers the tables of a decoded file, and the keys used in them, by their path.
func keysByTable(path string, value any, tables map[string]map[string]any, used map[string]bool) {
	switch value := value.(type) {
	case []map[string]any:
		for _, item := range value {
			keysByTable(path, item, tables, used)
		}
	case []any:
		for _, item := range value {
			keysByTable(path, item, tables, used)
		}
	case map[string]any:
		tables[path] = value
		for key, inner := range value {
			if path == ".site" {
				key = "NAME"
			}
			used[path+"."+key] = true
			keysByTable(path+"."+key, inner, tables, used)
		}
	}
}

// wordsOfTheParser returns each word that the topology package quotes. Every key that it knows is among them.
func wordsOfTheParser(t *testing.T) []string {
	files, err := filepath.Glob("../topology/*.go")
	if err != nil {
		t.Fatal(err)
	}
	words := map[string]bool{}
	for _, file := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, found := range regexp.MustCompile(`"([a-z][a-z0-9_]*)"`).FindAllSubmatch(source, -1) {
			words[string(found[1])] = true
		}
	}
	return slices.Sorted(maps.Keys(words))
}

// acceptedIn returns those of the words that the parser does not call unknown in one table of the file.
func acceptedIn(t *testing.T, root, table map[string]any, words []string) (accepted []string) {
	for batch := range slices.Chunk(words, 50) { // the parser lists only so many problems
		for _, word := range batch {
			table[word] = 1
		}
		var file bytes.Buffer
		if err := toml.NewEncoder(&file).Encode(root); err != nil {
			t.Fatal(err)
		}
		_, problems := topology.Parse("probe", file.Bytes())
		for _, word := range batch {
			delete(table, word)
			unknown := func(p topology.Problem) bool {
				return strings.HasPrefix(p.Message, fmt.Sprintf("unknown key %q", word))
			}
			if !slices.ContainsFunc(problems, unknown) {
				accepted = append(accepted, word)
			}
		}
	}
	return accepted
}

// This fails when the topology gains a key. Teach the oracle what the key does, and use it in the file.
func TestOneSimulatedTopologyUsesEveryKey(t *testing.T) {
	var root map[string]any
	if _, err := toml.DecodeFile(everyKey, &root); err != nil {
		t.Fatal(err)
	}
	// A shovel's "password" is known only to be refused.
	tables, used := map[string]map[string]any{}, map[string]bool{".shovel.from.password": true, ".shovel.to.password": true}
	keysByTable("", root, tables, used)
	words := wordsOfTheParser(t)
	if !slices.Contains(words, "dead_letter_key") {
		t.Fatalf("the parser's keys are not among %v", words)
	}
	for path, table := range tables {
		if path == ".site" || acceptedIn(t, root, table, []string{"no_such_key"}) != nil {
			continue // its keys are the user's own
		}
		unused := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return used[path+"."+word] })
		for _, key := range acceptedIn(t, root, table, unused) {
			t.Errorf("%s does not use the key %s", everyKey, (path + "." + key)[1:])
		}
	}
}

func TestEveryKeyRunsAndEachQueueGetsTraffic(t *testing.T) {
	t.Parallel()
	s, err := FirstLook(everyKey, []string{"hub"}, time.Minute)
	result := mustPass(t, s, err, 1).report
	reached := map[string]bool{"no-room": true, "returns": true} // these pass everything on
	for _, delivery := range result.Deliveries {
		reached[delivery.Queue.Name] = true
	}
	for _, consumer := range s.plan.Consumers {
		if !reached[consumer.Queue.Name] {
			t.Errorf("no message reached %v", consumer.Queue)
		}
	}
	if result.Resent == 0 {
		t.Error("nothing put dedupe to the test")
	}
}

func TestEveryKeyUnderFaults(t *testing.T) {
	if t.Parallel(); testing.Short() {
		t.Skip("left out by -short")
	}
	s, err := Load("testdata/every-key-faults.toml")
	result := mustPass(t, s, err, 2)
	for _, rule := range []string{"transient queue", "deleted queue"} {
		if result.report.DroppedBy[rule] == 0 {
			t.Errorf("no drop for %q:\n%v", rule, result)
		}
	}
}

func TestExamplesRunWithASiteIsolated(t *testing.T) {
	files, err := filepath.Glob("../configs/*.toml")
	if err != nil || len(files) == 0 {
		t.Fatal(files, err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			if t.Parallel(); testing.Short() {
				t.Skip("left out by -short")
			}
			s, err := FirstLook(file, nil, time.Minute)
			if err == nil {
				s, err = FirstLook(file, s.plan.SiteNames()[:1], 30*time.Second)
			}
			mustPass(t, s, err, 1)
		})
	}
}

// pairWith writes a topology of two sites, in which exchange x exists at both.
func pairWith(t *testing.T, more string) string {
	path := filepath.Join(t.TempDir(), "pair.toml")
	text := "network = \"pair\"\nsite.a = {}\nsite.b.address = \"b.example:1\"\n" + more + "\n[[exchange]]\nname = \"x\"\ntype = \"topic\"\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestVerdictSaysWhatWasNotTestedOrWasDestroyed(t *testing.T) {
	const queue = `queue = [{ name = "q", bind = [{ exchange = "x", key = "k" }] }]` + "\n"
	const good = `{ at = "b", queue = "q", count = 3, size = "10B" }`
	for name, test := range map[string]struct {
		topology, scenario string
		passes             bool
		want               string
	}{
		"no publisher": {queue, "", false, "tested nothing: it has no publisher"},
		"no queue":     {queue, `publish = [{ exchange = "amq.topic", count = 3 }]`, false, "tested nothing: no confirmed message belongs in any queue"},
		"all parked":   {queue, `publish = [{ exchange = "x", key = "typo", count = 3 }]`, false, "tested nothing: every confirmed message was parked"},
		"too large": {
			queue + `limit = [{ message_size = "100B" }]`, `publish = [` + good + `, { at = "a", queue = "q", count = 3 }]`,
			false, `never got a confirm: 1\n  at a, to "q": PRECONDITION_FAILED`,
		},
		"no connection left": {
			queue + `limit = [{ at = "a", connections = 1 }]`, `consume = [{ queue = "q" }]` + "\n" + `publish = [` + good + `, { at = "a", queue = "q", count = 3, start = "5s" }]`,
			false, `at a, to "q": .*limit`,
		},
		"site down": {
			queue, `publish = [` + good + `, { at = "a", queue = "q", count = 3, start = "5s" }]` + "\n" + `fault = [{ crash = "a" }]`,
			false, `at a, to "q": its site was down`,
		},
		"wiped": {
			queue, `publish = [` + good + `]` + "\n" + `fault = [{ start = "20s", for = "5s", wipe = "b" }]`,
			true, `(?s)^PASSED [^\n]*3 confirmed copies were destroyed.*0 lost besides the 3 wiped`,
		},
		"more queues than connections": {
			`queue = [{ name = "p" }, { name = "q" }, { name = "r" }]` + "\n" + `limit = [{ connections = 1 }]`,
			`publish = [` + good + `, { at = "b", queue = "p", count = 3, start = "5s" }, { at = "b", queue = "r", count = 3, start = "10s" }]`,
			true, "9 held",
		},
		"no path": {
			queue + "site.c = {}\nlink = [{ between = [\"a\", \"b\"] }]\n" + `federation = [{ exchange = "x", from = "a", to = "c" }]`,
			`publish = [{ at = "a", exchange = "x", key = "k", count = 3 }]`, false, "(?s) 0 lost.*a still holds 3 for c",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, err := written(t, pairWith(t, test.topology), "duration = \"1m\"\n"+test.scenario)
			if result := play(t, s, err, 1); result.Passed() != test.passes || !regexp.MustCompile(test.want).MatchString(result.String()) {
				t.Error(result)
			}
		})
	}
}

func TestMessagesThatWouldCircleThroughAnOutsideBrokerAreNotPublished(t *testing.T) {
	path := pairWith(t, `queue = [{ name = "q" }, { name = "other" }]
		shovel = [
		  { from = { site = "a", queue = "q" }, to = { site = "a", uri = "amqp://rabbit.example", queue = "far" } },
		  { from = { site = "a", uri = "amqp://rabbit.example", queue = "far" }, to = { site = "a", queue = "q" } },
		]`)
	if _, err := written(t, path, "duration = \"1m\"\n"+`publish = [{ at = "a", queue = "q", count = 1 }]`); !strings.Contains(fmt.Sprint(err), "and back for ever") {
		t.Errorf("got %v", err)
	}
	s, err := FirstLook(path, nil, 10*time.Second)
	mustPass(t, s, err, 1)
}
