package membership

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/topology"
)

func TestHearsayNeverDisplacesASitesOwnWord(t *testing.T) {
	network, problems := topology.Parse("test.toml", []byte("network = 'n'\nsite = { hub.address = 'hub:1', edge = {} }"))
	if network == nil {
		t.Fatal(problems)
	}
	d := NewDirectory("edge", Entries{})
	if d.Learn(network, "hub", "hub:1", true) || d.Learn(network, "hub", "no port", true) || d.Learn(network, "other", "other:1", true) || d.Unsaved {
		t.Error("a declared address, a bad one or an undeclared site was learned")
	}
	d.Learn(network, "hub", "own:1", true)
	for _, rumour := range []string{"a:1", "b:1", "c:1"} {
		d.Learn(network, "hub", rumour, false)
	}
	restored := NewDirectory("edge", d.Entries())
	if got := restored.Addresses("hub"); !d.Unsaved || !slices.Equal(got, []string{"own:1", "a:1", "c:1"}) || restored.Moved(network, 1)["hub"] != "own:1" {
		t.Errorf("got %v", got)
	}
}
