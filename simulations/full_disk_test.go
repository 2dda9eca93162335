package simulations

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// One batch can be larger than a disk's reserve. If it takes the half that is kept for moves, a disk
// whose messages have all expired can never write a dead letter, and has nothing that a consumer could drain.
func TestABacklogThatFillsADiskLeavesRoomForItsDeadLetters(t *testing.T) {
	topology := writtenTopology(t, `network = "flood"
		site.source = {}
		site.sink.address = "sink.example:7400"
		exchange = [{ name = "flood", type = "fanout" }]
		federation = [{ exchange = "flood", from = "source", to = "sink" }]
		queue = [
			{ name = "flood", at = "sink", bind = [{ exchange = "flood" }], ttl = "30s", dead_letter = "", dead_letter_key = "dead" },
			{ name = "dead", at = "sink" },
		]`)
	for _, kib := range []int{12, 30, 48, 64} {
		t.Run(fmt.Sprint(kib), func(t *testing.T) {
			t.Parallel()
			s, err := written(t, topology, fmt.Sprintf(`duration = "3m"
				machine = [{ at = "sink", disk = "2MiB" }]
				publish = [{ at = "source", exchange = "flood", count = %[1]d, size = "%[2]dKiB" }]
				consume = [{ queue = "dead", start = "2m" }]
				fault = [{ for = "10s", isolate = "source" }, { start = "25s", for = "2s", crash = "sink" }]
				expect = { confirmed = %[1]d, problems = ["disk-full"] }`, 3000/kib, kib))
			mustPass(t, s, err, 1)
		})
	}
}

// A full site leaves batches unread on the link, and they must not stop ageing there.
func TestValuesExpireWhileTheyWaitForAFullDisk(t *testing.T) {
	s, err := written(t, writtenTopology(t, `network = "stale"
		site.source = {}
		site.sink.address = "sink.example:7400"
		exchange = [{ name = "news", type = "fanout" }, { name = "values", type = "topic" }]
		federation = [{ exchange = "news", from = "source", to = "sink" }, { exchange = "values", from = "source", to = "sink" }]
		queue = [{ name = "news", at = "sink", bind = [{ exchange = "news" }] }]`), `duration = "190s"
		publish = [{ at = "source", exchange = "news", count = 1 }]
		retain = [{ at = "source", exchange = "values", key = "v.{n}", keys = 8, rate = "6/min", ttl = "1m" }]
		fault = [{ start = "5s", for = "175s", fill_disk = "sink" }]`)
	mustPass(t, s, err, 1)
}

func writtenTopology(t *testing.T, text string) (path string) {
	path = filepath.Join(t.TempDir(), "topology.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
