package membership

import (
	"slices"
	"testing"
)

func TestDirectoryKeepsASitesLatestAddresses(t *testing.T) {
	n := newNetwork(t, "hub", "edge")
	d := NewDirectory(n.records("edge"), Entries{})
	for _, address := range []string{"hub:1", "no port"} {
		d.Learn(n.topology, "hub", address)
	}
	if d.Learn(n.topology, "other", "other:1"); d.Unsaved || !d.Alone() {
		t.Error("a declared address, a bad one or an undeclared site was learned")
	}
	for _, address := range []string{"a:1", "b:1", "c:1", "b:1", "d:1"} {
		d.Apply(n.topology, signRecord(n.sites["hub"], "hub", 1, address, "amqp://:1"))
	}
	d = NewDirectory(n.records("edge"), d.Entries())
	if got := d.Addresses("hub"); !slices.Equal(got, []string{"d:1", "b:1", "c:1"}) || !d.Installed("hub") || d.Entries().Metadata["hub"] != "amqp://:1" {
		t.Errorf("got %+v", d.Entries())
	}
	d.Apply(n.topology, signRecord(n.sites["hub"], "hub", 2, "", ""))
	if got := d.Address(n.topology, "hub"); got != "hub:1" || len(d.Entries().Metadata) != 0 {
		t.Errorf("back at its declared address, the hub has %+v", d.Entries())
	}
}
