package trace

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/store"
)

// Here b is an end of the trace, a is a relay that lies, and c is the other end.
func behindRelay(t *testing.T, test func(*store.Tx, *Tracer)) {
	log, d := relay(t)
	log.Update(func(tx *store.Tx) {
		d.Engine.SetNetwork(tx, lanes.Network{Relays: map[string]bool{"a": true, "b": false, "c": false}})
		test(tx, d)
	})
}

func TestARelayChangesNoProbe(t *testing.T) {
	sent := codec("c", "a").EncodeProbe(Probe{Trace: 1, ID: 2, Launch: 3, Origin: "c", Lane: "up", To: "b", Payload: []byte("x"), own: true})
	for _, change := range [][2]string{{}, {`"up"`, `"down"`}, {`"eA=="`, `"eQ=="`}, {`"trace":1`, `"trace":5`}, {`"launch":3`, `"launch":5`}, {`"signature"`, `"other"`}} {
		behindRelay(t, func(tx *store.Tx, d *Tracer) {
			probe, err := linkToA.DecodeProbe(bytes.Replace(sent, []byte(change[0]), []byte(change[1]), 1))
			d.Arrive(tx, "a", probe)
			if report := d.NextReports(tx, "a")[0]; err != nil || (report.Finding != nil) != (change[0] == "") {
				t.Errorf("with %s: %+v, %v", change[1], report, err)
			}
		})
	}
}

func TestARelayReportsOnlyOnItself(t *testing.T) {
	type said struct {
		by, site, finding string
		revision, launch  uint64
	}
	for name, c := range map[string]struct {
		reports []said
		want    string
	}{
		"the truth":               {[]said{{"c", "c", "1", 1, 0}}, "[c 1]"},
		"in another's name":       {[]said{{"a", "c", "2", 1, 0}}, "[]"},
		"in its own name":         {[]said{{"a", "a", "2", 1, 0}}, "[]"},
		"of another probe":        {[]said{{"c", "c", "2", 1, 2}}, "[]"},
		"in place of the truth":   {[]said{{"c", "c", "1", 1, 0}, {"a", "a", "2", 9, 0}}, "[c 1]"},
		"an earlier report again": {[]said{{"c", "c", "1", 2, 0}, {"c", "c", "2", 1, 0}}, "[c 1]"},
	} {
		behindRelay(t, func(tx *store.Tx, d *Tracer) {
			d.Engine.SetRoutes(tx, map[string]lanes.Route{"c": {Next: "a", Live: true}})
			trace := d.Start(tx, "", []byte("0"), []Launch{{Lane: "up", To: "c"}}, func() {})
			probe, _ := d.NextProbe(tx, "a")
			hear := func(by string, report Report) {
				report.Trace = probe.Trace
				frame := Codec{Signer: codec(by, "").Signer, Site: report.Site, Peer: "a"}.AppendReports(nil, []Report{report})
				report, _ = linkToA.DecodeReport(frame[5:])
				d.Hear(tx, report)
			}
			hear("a", Report{ID: probe.ID, Site: "a", Lane: "up", To: "c", Children: []uint64{7}})
			for _, r := range c.reports {
				hear(r.by, Report{ID: 7, Site: r.site, Finding: []byte(r.finding), Revision: r.revision, Launch: probe.Launch + r.launch})
			}
			var found []string
			trace.Walk(tx.Now(), func(parent int, r Report, _ bool) {
				if parent > 0 && r.Finding != nil {
					found = append(found, r.Site, string(r.Finding))
				}
			})
			if fmt.Sprint(found) != c.want {
				t.Errorf("%s: the trace shows %v", name, found)
			}
		})
	}
}
