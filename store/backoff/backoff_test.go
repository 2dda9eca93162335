package backoff

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestDelaysGrowToTheirBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s State
		for _, want := range []time.Duration{1, 4, 16, 30, 30} {
			s.Fail(Policy{First: time.Second, Max: 30 * time.Second, Factor: 4})
			if time.Sleep(want*time.Second - 1); !s.Waiting() {
				t.Fatalf("the wait was shorter than %d s", want)
			}
			if time.Sleep(time.Nanosecond); s.Waiting() {
				t.Fatalf("the wait was longer than %d s", want)
			}
		}
	})
}
