package auth

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFloodOfLoginsIsBoundedAndLeavesOtherAddressesAPlace(t *testing.T) {
	for name, guess := range map[string]func(int) string{"new guesses": func(i int) string { return fmt.Sprint(i) }, "one guess": func(int) string { return "old" }} {
		t.Run(name, func(t *testing.T) {
			withGate(t, func(b *bench) {
				const capacity = 50
				b.waiting.capacity = capacity
				b.setUsers(account("ann", "right", "", "/"), account("bob", "right", "", "/"))
				var flood sync.WaitGroup
				var waiting atomic.Int64
				for i := range 600 {
					waiting.Add(1)
					flood.Go(func() {
						defer waiting.Add(-1)
						_, err := b.Login(b.t.Context(), from(fmt.Sprint("192.0.2.", i%3), "ann", guess(i)))
						if !errors.Is(err, ErrCredentials) && !errors.Is(err, ErrLimit) {
							t.Errorf("a guess got %v", err)
						}
					})
				}
				time.Sleep(failedLoginDelay / 2)
				synctest.Wait()
				if count := waiting.Load(); count > capacity+3 { // a guess that has begun is paid for
					t.Errorf("%d logins wait", count)
				}
				if took := b.expect(from("192.0.2.9", "bob", "right"), nil); took > 4*hashTime {
					t.Errorf("a login from another address took %v", took)
				}
				flood.Wait()
				b.equal("left behind", []int{b.waiting.count, len(b.waiting.bySource)}, []int{0, 0})
			})
		})
	}
}
