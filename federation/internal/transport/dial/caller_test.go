package dial

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestALongOutageProbesEachRoundButSeldomLooksUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lookups, probes int
		var failure error
		dialer := &Dialer{Config: Config{Running: new(sync.WaitGroup), Resolve: func(context.Context, string) ([]net.Addr, error) {
			lookups++
			return []net.Addr{&net.UDPAddr{Port: 7400}}, failure
		}}}
		c := &caller{dialer: dialer, lookups: map[string]*lookup{}}
		twentyRounds := func(first, wantLookups int) {
			t.Helper()
			lookups, probes = 0, 0
			for round := range 20 {
				c.lookupLife = schedule{round: first + round}.lookupLife()
				time.Sleep(probeInterval)
				c.visit(t.Context(), []string{"hub"}, func(net.Addr) { probes++ })
				dialer.Running.Wait()
			}
			if probes != 20 || lookups != wantLookups {
				t.Errorf("from round %d: %d knocks and %d lookups, want 20 and %d", first, probes, lookups, wantLookups)
			}
		}
		twentyRounds(0, 20)
		twentyRounds(longOutageRounds, 2)
		failure = errors.New("no name service")
		time.Sleep(longOutageLookupLife)
		twentyRounds(2*longOutageRounds, 20)
	})
}
