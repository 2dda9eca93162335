package auth

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/store"
)

func TestTokensAreJudgedByTheNodesClock(t *testing.T) {
	withGate(t, func(b *bench) {
		var offset atomic.Int64
		b.store = must(store.Open(b.t.TempDir(), store.Options{Clock: func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }}))
		defer b.store.Close()
		b.trust(1)
		b.expect(bearing(1, nil), nil)
		offset.Store(int64(2 * time.Hour))
		b.expect(bearing(1, nil), ErrCredentials)
		offset.Store(int64(time.Until(time.Unix(0, 0))))
		b.expect(bearing(1, claims{"exp": time.Now().Add(-time.Hour).Unix()}), ErrCredentials)
	})
}
