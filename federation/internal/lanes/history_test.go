package lanes

import (
	"testing"

	"github.com/ferrymq/ferry/store"
)

// measurer gives what a site has forgotten, as its host would ask from now on.
func (w *world) measurer(name, other string) func() uint64 {
	var history *History
	w.update(name, func(_ *store.Tx, e *Engine) { history = NewHistory(e) })
	return func() (measure uint64) {
		var version []byte
		w.update(other, func(_ *store.Tx, e *Engine) { version = NewHistory(e).Version(name) })
		w.update(name, func(*store.Tx, *Engine) {
			var err error
			if measure, err = history.Forgotten(other, version); err != nil {
				w.t.Error(err)
			}
		})
		return measure
	}
}

func TestASiteFindsWhatItHasForgottenWithoutAMessageAndOnlyOnce(t *testing.T) {
	accidents := map[string]func(w *world, name string) (strike func()){
		"restart":  func(w *world, name string) func() { return func() { w.restart(name) } },
		"wipe":     func(w *world, name string) func() { return func() { w.wipe(name) } },
		"snapshot": (*world).snapshot,
		"restore": func(w *world, name string) func() {
			revert := w.snapshot(name)
			return func() { revert(); w.restart(name) }
		},
	}
	for accident, prepare := range accidents {
		for name, other := range map[string]string{"a": "b", "b": "a"} {
			t.Run(accident+" of "+name, func(t *testing.T) {
				inWorld(t, threeSites, nil, func(w *world) {
					send := func() {
						w.path("a", "b")
						w.publishMany(3, "a", "up", "b")
						w.settle()
					}
					send()
					strike := prepare(w, name)
					send()
					strike()
					measure := w.measurer(name, other)
					found := measure()
					equal(t, "it has forgotten something", found > 0, accident != "restart")
					send()
					equal(t, "the measure once the lane has noticed", measure(), found)
				})
			})
		}
	}
}

func FuzzVersion(f *testing.F) {
	f.Add([]byte("\x01\x02up\x07\x03\x01\x02up\x09\x01\x00"))
	history := NewHistory(&Engine{Origin: &Origin{}, Inboxes: &Inboxes{}})
	f.Fuzz(func(t *testing.T, version []byte) {
		if _, err := history.Forgotten("b", version); err == nil && len(version) < 3 {
			t.Errorf("%q was read, but lacks a field", version)
		}
	})
}
