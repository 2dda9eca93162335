package paths

import (
	"fmt"
	"reflect"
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

func receive(t *testing.T, table *Table, from *Audience, r *Record) Outcome {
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
		if _, err := NewTable("x", 1).Receive(NewAudience("hub", 9), whole[:n]); err == nil {
			t.Errorf("the first %d bytes passed", n)
		}
	}
}

func TestRecordGoesOnlyWhereItsOriginCannotSendIt(t *testing.T) {
	table, hub := NewTable("me", 1), NewAudience("hub", 9)
	near, far := NewAudience("near", 2), NewAudience("far", 3)
	receive(t, table, hub, record("hub", Stamp{Sequence: 1, Boot: 9}, "me", "near"))
	if a, b, c, again := len(table.Due(hub)), len(table.Due(near)), len(table.Due(far)), len(table.Due(far)); a != 0 || b != 0 || c != 1 || again != 0 {
		t.Errorf("sent %d to the origin, %d to its neighbour, and %d then %d beyond", a, b, c, again)
	}
}

func TestOldRecordFindsItsWayBackAndIsOutbid(t *testing.T) {
	old := record("d", Stamp{Sequence: 50, Boot: 1}, "c")
	b, c := NewTable("b", 5), NewAudience("c", 6)
	receive(t, b, c, record("d", Stamp{Sequence: 1, Boot: 2}, "c"))
	receive(t, b, NewAudience("a", 7), old)
	if due := b.Due(c); len(due) != 1 || due[0].Stamp != old.Stamp {
		t.Fatalf("b passes on %+v", due)
	}
	d, toC := NewTable("d", 2), NewAudience("c", 6)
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
		"a closer relay":             {[]string{"west", "south"}, nil, Route{"west", false, 7}},
		"a relay that is no closer":  {[]string{"south"}, nil, Route{"", false, 3}},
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
