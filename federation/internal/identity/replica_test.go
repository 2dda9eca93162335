package identity

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology"
)

// hqWith is a network whose site hq has those replicas, or is the one machine that is named.
func hqWith(t *testing.T, replicas ...string) *topology.Topology {
	var entries []string
	for _, name := range replicas {
		entries = append(entries, fmt.Sprintf("%s = '%s.example:1'", name, name))
	}
	site := "replicas = { " + strings.Join(entries, ", ") + " }"
	if len(replicas) == 1 {
		site = "address = '" + replicas[0] + ".example:1'"
	}
	network, problems := topology.Parse("test", []byte("network = 'n'\n[site.hq]\n"+site))
	if network == nil {
		t.Fatal(problems)
	}
	return network
}

func TestKeysFollowASiteThatGrowsAndShrinks(t *testing.T) {
	out := t.TempDir()
	initialise := func(network *topology.Topology, want ...string) *Operator {
		t.Helper()
		created, err := Init(network, out)
		if check(t, err); !slices.Equal(created, want) {
			t.Fatalf("made %v, not %v", created, want)
		}
		operator, err := OpenOperator(filepath.Join(out, operatorFolder))
		check(t, err)
		return operator
	}
	load := func(folder string) *Site {
		site, err := LoadSite(filepath.Join(out, folder))
		check(t, err)
		return site
	}
	operator := initialise(hqWith(t, "a"), "hq")
	current := load("hq").Initial()
	apply := func(network *topology.Topology) {
		t.Helper()
		check(t, current.CheckMachines(network))
		signed, err := operator.Sign(network, current.Bytes())
		check(t, err)
		current, err = ReadVersion(signed)
		check(t, err)
	}
	refuse := func(network *topology.Topology, why string) {
		t.Helper()
		_, signing := operator.Sign(network, current.Bytes())
		for _, err := range []error{signing, current.CheckMachines(network)} {
			if err == nil || !strings.Contains(err.Error(), why) {
				t.Errorf("got %v, want %q", err, why)
			}
		}
	}
	expect := func(replicas map[string]string, out ...string) {
		t.Helper()
		for folder, name := range replicas {
			if key := load(folder).Key(); current.ReplicaOf("hq", key) != name || !current.Admits("hq", key) {
				t.Errorf("version %d does not list %s as %q", current.Number, folder, name)
			}
		}
		for _, folder := range out {
			if current.Admits("hq", load(folder).Key()) {
				t.Errorf("version %d admits %s", current.Number, folder)
			}
		}
	}

	refuse(hqWith(t, "0", "a", "b"), "swap their addresses")
	apply(hqWith(t, "a", "b", "c")) // the new replicas could now join by invitation
	expect(map[string]string{"hq": "a"})
	operator = initialise(hqWith(t, "a", "b", "c"), "hq.b", "hq.c")
	if unit := load("hq.b").certificate.Subject.OrganizationalUnit; !slices.Equal(unit, []string{"b"}) {
		t.Errorf("the certificate names %v", unit)
	}
	apply(hqWith(t, "a", "b", "c"))
	expect(map[string]string{"hq": "a", "hq.b": "b", "hq.c": "c"})

	operator = initialise(hqWith(t, "c", "d", "e"), "hq.d", "hq.e")
	refuse(hqWith(t, "c", "d", "e"), "one at a time")
	apply(hqWith(t, "b", "c", "d"))
	expect(map[string]string{"hq.b": "b", "hq.c": "c", "hq.d": "d"}, "hq", "hq.e")

	refuse(hqWith(t, "z"), "the one that is to stay")
	operator = initialise(hqWith(t, "c"))
	for range 2 {
		apply(hqWith(t, "c"))
		expect(map[string]string{"hq.c": ""}, "hq", "hq.b", "hq.d")
	}
	apply(hqWith(t, "b", "c", "d"))
	expect(map[string]string{"hq.b": "b", "hq.c": "c", "hq.d": "d"})
}
