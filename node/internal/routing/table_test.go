package routing

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/topology/match"
)

type testQueue string

func (testQueue) Durable() bool { return true }

func routeOn(snapshot *Snapshot[testQueue], exchange, key string) []testQueue {
	var plan Plan[testQueue]
	plan.Reset(snapshot, message.Message{Exchange: exchange, Key: key, Properties: []byte{0, 0}})
	plan.Follow(exchange, func(string) bool { return false })
	slices.Sort(plan.Queues)
	return plan.Queues
}

func TestEverySnapshotRoutesAsItsBindingsSayWhateverChangesLater(t *testing.T) {
	t.Parallel()
	for exchange, matches := range map[string]func(pattern, key string) bool{
		"amq.topic":  match.Topic,
		"amq.direct": func(pattern, key string) bool { return pattern == key },
		"amq.fanout": func(string, string) bool { return true },
	} {
		random := rand.New(rand.NewPCG(3, 4))
		words := func(from ...string) string {
			parts := make([]string, random.IntN(5))
			for i := range parts {
				parts[i] = from[random.IntN(len(from))]
			}
			return strings.Join(parts, ".")
		}
		table := NewTable[testQueue]("/")
		var live []*Binding[testQueue]
		past := map[*Snapshot[testQueue]][]*Binding[testQueue]{}
		for i := 0; i < 4000 || len(live) > 0; i++ {
			if i < 4000 && random.IntN(4) > 0 || len(live) == 0 {
				name := strconv.Itoa(random.IntN(3000))
				if added, isNew := table.Bind(BindingSpec{Source: exchange, Target: name, Key: words("a", "b", "", "*", "#")}, testQueue(name)); isNew {
					live = append(live, added)
				}
			} else {
				at := random.IntN(len(live))
				table.Unbind(live[at])
				live = slices.Delete(live, at, at+1)
			}
			if i%211 == 0 {
				past[table.Snapshot()] = slices.Clone(live)
			}
		}
		if index := table.Exchanges[exchange].index; !index.byKey.empty() || index.byPattern != nil {
			t.Errorf("%s: removed bindings remain in the index", exchange)
		}
		for snapshot, bindings := range past {
			for range 8 {
				key := words("a", "b", "c", "", "*")
				var want []testQueue
				for _, each := range bindings {
					if matches(each.Spec.Key, key) {
						want = append(want, each.Queue)
					}
				}
				slices.Sort(want)
				if got := routeOn(snapshot, exchange, key); !slices.Equal(got, slices.Compact(want)) {
					t.Fatalf("%s: key %q reached %d queues, and not those that are bound", exchange, key, len(got))
				}
			}
		}
	}
}

func BenchmarkBindAmongMany(b *testing.B) {
	for _, exchange := range []string{"amq.direct", "amq.topic", "amq.fanout"} {
		table := NewTable[testQueue]("/")
		for i := range 100_000 {
			table.Bind(BindingSpec{Source: exchange, Target: "q", Key: "site." + strconv.Itoa(i)}, "q")
		}
		b.Run(exchange, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				added, _ := table.Bind(BindingSpec{Source: exchange, Target: "q", Key: "site.new"}, "q")
				table.Unbind(added)
			}
		})
	}
}
