//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
)

// kafkaShovels takes the site's link address and the cluster's.
const kafkaShovels = `network = "interop"
site.gate.address = %q

[[shovel]]
from = { site = "gate", uri = "kafka://%[2]s", topic = "in" }
to = { site = "gate", exchange = "amq.topic" }

[[shovel]]
from = { site = "gate", exchange = "amq.topic" }
to = { site = "gate", uri = "kafka://%[2]s", topic = "out" }
`

// The cluster is franz-go's imitation, but kcat is librdkafka, so the records are written and read by other code than Ferry's.
func TestKcatWritesAndReadsThroughFerry(t *testing.T) {
	if *control {
		t.Skip("only Ferry reads a topology")
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "in", "out"))
	must(t, err)
	defer cluster.Close()
	kafka, addresses, dir := cluster.ListenAddrs()[0], freeAddresses(t, 2), t.TempDir()
	file := filepath.Join(dir, "interop.toml")
	must(t, os.WriteFile(file, fmt.Appendf(nil, kafkaShovels, addresses[0], kafka), 0o600))
	run(t, nil, "", *ferryProgram, "init", file, "--out", filepath.Join(dir, "net"))
	startFerry(t, addresses[1], nil, filepath.Join(dir, "net", "gate"))

	var want []string
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		var input strings.Builder
		for i := range 100 {
			want = append(want, fmt.Sprintf("key.%d:%s %d codec=%[2]s,", i%7, codec, i))
			fmt.Fprintf(&input, "key.%d:%s %d\n", i%7, codec, i)
		}
		run(t, nil, input.String(), "kcat", "-b", kafka, "-P", "-t", "in", "-K", ":", "-z", codec, "-H", "codec="+codec)
	}
	got := strings.Split(run(t, nil, "", "kcat", "-b", kafka, "-C", "-t", "out", "-c", fmt.Sprint(len(want)), "-f", `%k:%s %h\n`), "\n")
	for i, start := range want {
		if i >= len(got) || !strings.HasPrefix(got[i], start) {
			t.Fatalf("record %d is not %q: %q", i, start, got[min(i, len(got)-1)])
		}
	}
}
