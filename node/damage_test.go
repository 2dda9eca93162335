package node_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/ferrymq/ferry/node"
)

func TestDamagedParkedMessagesAndRetainedValuesAreCountedAndReported(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b")+shovelToB)
	b := s[1]
	b.connect().delete("q")
	b.connect().retain("lost", "precious")
	b.connect().retain("kept", "1")
	s[0].connect().publish("", "q", "1", "precious", "3")
	b.awaitParked(3)
	b.network.settle()
	b.stop()
	path := filepath.Join(b.dir, "data", "0000000001.log")
	content, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, bytes.ReplaceAll(content, []byte("precious"), []byte("specious")), 0o600))

	for range 2 {
		b.start()
		listed, total := b.Parked(node.ParkedFilter{}, 10)
		equal(t, "parked", []int64{int64(len(listed)), int64(total), b.Status().Parked}, "[2 2 2]")
		equal(t, "retained", b.connect().retained(), "kept=1")
		equal(t, "damaged", b.Status().Damaged, node.Damaged{Parked: 1, Retained: 1})
		equal(t, "reported", b.hasProblem("messages-damaged") && b.hasProblem("store-damaged"), true)
		b.stop()
	}
	b.start()
	b.connect().declare("q", nil)
	b.replay(2, 0)
	b.connect().expect("q", "1", "3")
}
