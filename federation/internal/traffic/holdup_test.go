package traffic

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
)

func TestEveryWaitOnALinkAgesTheMessagesOnce(t *testing.T) {
	var h holdup
	for _, c := range []struct {
		name    string
		builtAt time.Duration
		steps   []time.Duration // how long it is held before each
		want    time.Duration
	}{
		{"the session's first batch", 0, []time.Duration{60}, 60},
		{"one behind it, held again between two steps", 10, []time.Duration{0, 5}, 55},
		{"one behind both", 20, []time.Duration{0}, 45},
		{"one built after the wait", 70, []time.Duration{0}, 0},
	} {
		batch := wire.Batch{BuiltAt: c.builtAt, Ranges: make([]wire.Range, 1)}
		for _, held := range c.steps {
			h.age(&batch, held)
		}
		if got := batch.Ranges[0].Waited; got != c.want {
			t.Errorf("%s: aged by %d, want %d", c.name, got, c.want)
		}
	}
}
