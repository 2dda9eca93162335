package mesh

import (
	"fmt"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport/pace"
)

func TestMeteredLinkHearsOfOthersWithinItsAllowance(t *testing.T) {
	if testing.Short() {
		t.Skip("left out by -short")
	}
	simulate(t, describe("hub@ rover@ ship", "hub rover", "hub ship metered=true"), func(f *fleet) {
		f.start("hub", "rover", "ship")
		f.settle()
		const moves, pause = 70, 2 * time.Second
		before := f.linkState("ship", "hub").ReceivedBytes
		var address string
		for move := range moves {
			address = fmt.Sprintf("berth-%d:1", move)
			f.stop("rover")
			f.launch("rover", "rover", Config{Advertise: address})
			if time.Sleep(pause); move == 0 && f.site("ship", "rover").Address != address {
				f.Errorf("the first move was not passed on at once: %+v", f.site("ship", "rover"))
			}
		}
		if spent := f.linkState("ship", "hub").ReceivedBytes - before; spent > pace.BudgetBurstBytes {
			f.Errorf("%d moves cost %d bytes", moves, spent)
		}
		f.apply("hub", describe("hub@ rover@ ship", "hub rover cost=2", "hub ship metered=true"))
		f.awaitVersion(time.Second, 2, "ship")
		f.within(15*time.Minute, "the ship catches up", func() bool { return f.converged() && f.site("ship", "rover").Address == address })
	})
}
