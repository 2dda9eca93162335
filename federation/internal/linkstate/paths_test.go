package linkstate

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/topology"
)

func record(origin string, stamp Stamp, neighbours ...string) *Record {
	r := &Record{Origin: origin, Stamp: stamp, Version: identity.Ref{Number: 1, Hash: "aa"}}
	for i, name := range neighbours {
		r.Neighbours = append(r.Neighbours, Neighbour{Name: name, Version: identity.Ref{Number: uint64(i), Hash: "aa"}})
	}
	r.encoded = r.encode()
	return r
}

func receive(t *testing.T, table *Table, from *PeerView, r *Record) Outcome {
	t.Helper()
	outcome, err := table.Receive(from, r.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	return outcome
}

func FuzzRecord(f *testing.F) {
	f.Add(record("hub", Stamp{Sequence: 3, Boot: 9}, "a", "b", "c").Bytes())
	f.Add([]byte{1, 'a', 1, 1, 0xff, 0xff, 0xff, 0x7f})
	f.Add([]byte("\x01000\x010\x010\x01\x010\x01\x010\x01")) // a standing without a start
	f.Fuzz(func(t *testing.T, encoded []byte) {
		first, err := decode(encoded)
		if err != nil {
			return
		}
		first.encoded = first.encode()
		if second, err := decode(first.encoded); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v became %+v, %v", first, second, err)
		}
	})
}

func TestCutRecordIsRefused(t *testing.T) {
	whole := record("hub", Stamp{Sequence: 300, Boot: 9}, "a", "b").Bytes()
	for n := range whole {
		if _, err := NewTable("x", 1).Receive(NewPeerView("hub", 9), whole[:n]); err == nil {
			t.Errorf("the first %d bytes passed", n)
		}
	}
}

func TestRecordGoesOnlyWhereItsOriginCannotSendIt(t *testing.T) {
	table, hub := NewTable("me", 1), NewPeerView("hub", 9)
	near, far := NewPeerView("near", 2), NewPeerView("far", 3)
	receive(t, table, hub, record("hub", Stamp{Sequence: 1, Boot: 9}, "me", "near"))
	if a, b, c, again := len(table.Due(hub)), len(table.Due(near)), len(table.Due(far)), len(table.Due(far)); a != 0 || b != 0 || c != 1 || again != 0 {
		t.Errorf("sent %d to the origin, %d to its neighbour, and %d then %d beyond", a, b, c, again)
	}
}

func TestOldRecordFindsItsWayBackAndIsOutbid(t *testing.T) {
	old := record("d", Stamp{Sequence: 50, Boot: 1}, "c")
	b, c := NewTable("b", 5), NewPeerView("c", 6)
	receive(t, b, c, record("d", Stamp{Sequence: 1, Boot: 2}, "c"))
	receive(t, b, NewPeerView("a", 7), old)
	if due := b.Due(c); len(due) != 1 || due[0].Stamp != old.Stamp {
		t.Fatalf("b passes on %+v", due)
	}
	d, toC := NewTable("d", 2), NewPeerView("c", 6)
	d.Publish(old.Version, nil, true)
	receive(t, d, toC, old)
	if !d.Publish(old.Version, nil, true) || d.Due(toC)[0].Stamp.Sequence != 51 {
		t.Error("d did not continue from its old record")
	}
}

func TestRoutes(t *testing.T) {
	source := "network = \"n\"\n[site.shop]\n[site.kiosk]\naddress = \"kiosk:1\"\nrelay = false\n"
	for _, relay := range []string{"east", "west", "south", "goal"} {
		source += fmt.Sprintf("[site.%s]\naddress = \"%s:1\"\n", relay, relay)
	}
	for link, cost := range map[[2]string]int{
		{"shop", "east"}: 1, {"east", "goal"}: 2, {"shop", "west"}: 5, {"west", "goal"}: 2,
		{"shop", "south"}: 1, {"south", "goal"}: 3, {"shop", "kiosk"}: 1, {"kiosk", "goal"}: 1,
	} {
		source += fmt.Sprintf("[[link]]\nbetween = [%q, %q]\ncost = %d\n", link[0], link[1], cost)
	}
	network, problems := topology.Parse("test.toml", []byte(source))
	if network == nil {
		t.Fatal(problems)
	}
	for name, test := range map[string]struct {
		up     []string
		claims map[string][]string
		want   Route
	}{
		"the cheapest live path":     {[]string{"east", "west"}, map[string][]string{"west": {"goal"}, "goal": {"west"}}, Route{"west", true, 7}},
		"one end's word is too weak": {[]string{"east", "west"}, map[string][]string{"west": {"goal"}}, Route{"east", false, 3}},
		"a closer relay":             {[]string{"west"}, nil, Route{"west", false, 7}},
		"the cheaper of two relays":  {[]string{"west", "south"}, nil, Route{"south", false, 4}},
		"a relay that is no closer":  {[]string{"south"}, nil, Route{"south", false, 4}},
		"only relays carry":          {[]string{"kiosk"}, map[string][]string{"kiosk": {"goal"}, "goal": {"kiosk"}}, Route{"", false, 3}},
	} {
		up, records := map[string]bool{}, map[string]*Record{}
		for _, peer := range test.up {
			up[peer] = true
		}
		for origin, neighbours := range test.claims {
			records[origin] = record(origin, Stamp{}, neighbours...)
		}
		if routes := NewRouter(network, "shop").Routes(up, records); routes["goal"] != test.want || len(routes) != 5 {
			t.Errorf("%s: got %+v", name, routes)
		}
	}
}

// randomNetwork has eight sites, most of them relays, and some of its links up.
func randomNetwork(t *testing.T, random *rand.Rand) (network *topology.Topology, up map[string]map[string]bool) {
	source, up := "network = \"n\"\n", map[string]map[string]bool{}
	for i := range 8 {
		source += fmt.Sprintf("[site.s%d]\naddress = \"s%d:1\"\nrelay = %t\n", i, i, random.IntN(4) > 0)
		up[fmt.Sprint("s", i)] = map[string]bool{}
	}
	for i := range 8 {
		for j := range i {
			if a, b := fmt.Sprint("s", i), fmt.Sprint("s", j); i == 1 || random.IntN(3) == 0 {
				source += fmt.Sprintf("[[link]]\nbetween = [%q, %q]\ncost = %d\n", a, b, 1+random.IntN(4))
				if random.IntN(2) == 0 {
					up[a][b], up[b][a] = true, true
				}
			}
		}
	}
	network, problems := topology.Parse("test.toml", []byte(source))
	if network == nil {
		t.Fatal(problems)
	}
	return network, up
}

func TestSitesThatAgreeNeverRouteInACircle(t *testing.T) {
	for seed := range uint64(1000) {
		network, up := randomNetwork(t, rand.New(rand.NewPCG(seed, 0)))
		records, routes := map[string]*Record{}, map[string]map[string]Route{}
		for site, peers := range up {
			records[site] = record(site, Stamp{}, slices.Sorted(maps.Keys(peers))...)
		}
		for site, peers := range up {
			routes[site] = NewRouter(network, site).Routes(peers, records)
		}
		for from := range up {
			for to, first := range routes[from] {
				at := from
				for hops := 0; at != to && routes[at][to].Next != ""; hops++ {
					next, _ := network.Site(routes[at][to].Next)
					if hops > len(up) || !up[at][next.Name] || next.Name != to && !next.Relay {
						t.Fatalf("seed %d: from %s to %s, hop %d goes from %s to %+v", seed, from, to, hops, at, next)
					}
					at = next.Name
				}
				if first.Live != (at == to) {
					t.Fatalf("seed %d: from %s to %s, %+v ends at %s", seed, from, to, first, at)
				}
			}
		}
	}
}
