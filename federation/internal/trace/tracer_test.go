package trace

import (
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/signing/signingtest"
	"github.com/ferrymq/ferry/store"
)

func codec(site, peer string) Codec {
	return Codec{Signer: signingtest.Signer(site, "a", "b", "c"), Site: site, Peer: peer}
}

var linkToA = codec("b", "a")

// relay gives a tracer at site b, which has a link to a and none to c.
func relay(t testing.TB) (*store.Store, *Tracer) {
	log, err := store.Open(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = log.Close() })
	d := &Tracer{Config: Config{
		Site: "b", WakeProbes: func(string) {}, WakeReports: func(string) {}, RTT: func(string) time.Duration { return 0 },
		Land: func(_ *store.Tx, p lanes.Delivery) (json.RawMessage, []Launch) {
			return []byte("{}"), []Launch{{p.Lane, "b", p.Payload}}
		},
	}}
	log.Update(func(tx *store.Tx) {
		d.Engine, err = lanes.New(tx, lanes.Config{Site: "b", Epoch: 1, Logger: slog.New(slog.DiscardHandler), Wake: func() {}, Room: func(*store.Tx) {}})
		d.Engine.SetNetwork(tx, lanes.Network{Relays: map[string]bool{"a": false, "b": true, "c": false}})
		d.Engine.LinkUp(tx, "a", func() {}, func() {})
	})
	if err != nil {
		t.Fatal(err)
	}
	return log, d
}

func TestARelayReportsInFixedWordsAndKeepsToItsBounds(t *testing.T) {
	if testing.Short() {
		t.Skip("it fills every bound")
	}
	t.Parallel()
	log, d := relay(t)
	log.Update(func(tx *store.Tx) {
		arrive := func(encoded []byte) string {
			probe, err := linkToA.DecodeProbe(encoded)
			if err != nil {
				t.Error(err)
			}
			d.Arrive(tx, "a", probe)
			return string(linkToA.AppendReports(nil, d.NextReports(tx, "a")))
		}
		for probe, want := range map[string]string{
			`{"trace":1,"id":2,"origin":"a","lane":"l","to":"c","root":"a"}`: `{"trace":1,"id":2,"site":"b","lane":"l","to":"c","obstacle":"link-down","revision":1}`,
			`{"trace":3,"id":4,"origin":"c","lane":"l","to":"b"}`:            "does not let these sites relay it",
			`{"trace":5,"id":6,"origin":"a","lane":"l","to":"b"}`:            "too many sites", // Land leads round and round
		} {
			if got := arrive([]byte(probe)); !strings.Contains(got, want) {
				t.Errorf("%s gave %.300q", probe, got)
			}
		}
		for id := range uint64(2 * maxTraces) {
			arrive(encode(Probe{Trace: 10 + id, Origin: "a", To: "c"}))
		}
		if len(d.traces) != maxTraces {
			t.Errorf("it keeps %d traces", len(d.traces))
		}
		for id := range uint64(400) {
			if arrive(encode(Probe{Trace: 7, ID: id, Origin: "a", To: "c", Payload: make([]byte, 80<<10)})); d.bytes > maxBytes {
				t.Errorf("it keeps %d bytes", d.bytes)
			}
		}
	})
}

func FuzzWords(f *testing.F) {
	f.Add([]byte(`{"trace":1,"id":2,"origin":"a","lane":"l","to":"c","payload":"AA=="}`))
	f.Add([]byte(`{"trace":1,"id":2,"site":"c","children":[2,2],"finding":{},"depth":-5,"origin":"a","to":"b"}`))
	log, d := relay(f)
	f.Fuzz(func(t *testing.T, word []byte) {
		log.Update(func(tx *store.Tx) {
			if probe, err := linkToA.DecodeProbe(word); err == nil {
				d.Arrive(tx, "a", probe)
			}
			if report, err := linkToA.DecodeReport(word); err == nil {
				d.Hear(tx, report)
			}
			d.Tend(tx)
			linkToA.AppendReports(nil, d.NextReports(tx, "a"))
			if d.bytes < 0 || d.bytes > maxBytes || len(d.traces) > maxTraces {
				t.Errorf("%d traces take %d bytes", len(d.traces), d.bytes)
			}
		})
	})
}
