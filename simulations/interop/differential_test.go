//go:build interop

package interop

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"
)

const (
	defaultSeeds      = 100
	reportedSeeds     = 5
	compatibilityPage = "../../docs/reference/compatibility.md"
	differencesFile   = "testdata/differences.txtar"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the differential test")
	seeds     = flag.Uint64("seeds", defaultSeeds, "how many random scripts to play")
	lasting   = flag.Duration("lasting", 10*time.Second, "how long a difference must last to count")
)

// landmarks are outcomes that the random scripts must reach, or their agreement would say little.
var landmarks = []string{
	"basic.deliver", "basic.get-ok", "basic.get-empty", "basic.return", "basic.ack", "basic.nack", "basic.cancel ",
	"redelivered", "tx.commit-ok", "tx.rollback-ok", "is gone", "CC:", `reason:"rejected"`, `reason:"maxlen"`,
	`reason:"expired"`, "count:2l", "code=403", "code=404", "code=405", "code=406", "code=530",
}

func TestDifferential(t *testing.T) {
	brokers := pair{rabbit: startRabbit(t, "[]"), ferry: startSubject(t)}
	greeter := dial(t, brokers.rabbit.address)
	greeter.close()
	if !strings.Contains(greeter.server, `version:"4.`) {
		t.Skip("the reference is RabbitMQ 4, and this one is not; put micromamba on the PATH, delete bin/tools/rabbitmq and run again")
	}
	files, err := filepath.Glob("testdata/*.txtar")
	must(t, err)
	for _, file := range files {
		archive, err := txtar.ParseFile(file)
		must(t, err)
		for _, script := range archive.Files {
			t.Run(strings.TrimSuffix(filepath.Base(file), ".txtar")+"/"+script.Name, func(t *testing.T) {
				steps := parseScript(t, string(script.Data))
				if file != differencesFile && slices.ContainsFunc(steps, func(s step) bool { return s.rabbitText != s.ferryText }) {
					t.Errorf("a script that expects a difference belongs in %s", differencesFile)
				}
				if m := brokers.compare(t, steps, *lasting); m != nil {
					t.Error(m)
				}
			})
		}
	}
	t.Run("random", func(t *testing.T) { playRandomScripts(t, brokers) })
	t.Run("amqp10", func(t *testing.T) { playRandomAMQP10(t, brokers) })
}

func playRandomScripts(t *testing.T, brokers pair) {
	steps, failures, reached := 0, 0, map[string]int{}
	brokers.agreed = func(outcome string) {
		steps++
		for _, landmark := range landmarks {
			reached[landmark] += strings.Count(outcome, landmark)
		}
	}
	for seed := *firstSeed; seed < *firstSeed+*seeds && failures < reportedSeeds; seed++ {
		if m := brokers.compare(t, parseScript(t, randomScript(seed)), *lasting); m != nil {
			failures++
			t.Errorf("seed %d differs; replay it with make interop INTEROPFLAGS='-run Differential/random -seed %[1]d -seeds 1'\n%v",
				seed, brokers.shrink(t, m))
		}
	}
	t.Logf("%d steps agreed, showing %v", steps, reached)
	for _, landmark := range landmarks {
		if reached[landmark] == 0 && *seeds >= defaultSeeds && failures == 0 {
			t.Errorf("no script led to %s", landmark)
		}
	}
}

func TestDifferencesAreDocumented(t *testing.T) {
	page, err := os.ReadFile(compatibilityPage)
	must(t, err)
	archive, err := txtar.ParseFile(differencesFile)
	must(t, err)
	for _, script := range archive.Files {
		if !strings.Contains(string(page), fmt.Sprintf("| `%s` |", script.Name)) {
			t.Errorf("%s has no row for %s", compatibilityPage, script.Name)
		}
	}
}
