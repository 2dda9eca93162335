package links

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

const (
	budgetBytes = 1_000_000
	// lookupBytes is a question and an answer for each of IPv4 and IPv6, with headers. The emulated names cost nothing.
	lookupBytes = 360
)

// The sites whose bytes are counted. Each has one metered link, to the hub, and what its path does to it.
var meters = []struct {
	name string
	path func(*wan.Conditions)
}{
	{"up", func(*wan.Conditions) {}},
	{"down", cut},
	{"up-tcp", blockUDP},
	{"down-tcp", blockUDP}, // and then cut
	{"down-large-lost", func(c *wan.Conditions) { c.UDPMTU, c.BlockTCP = 600, true }},
}

// TestMeteredBudget counts every byte to and from idle metered sites, while some other site goes or returns every minute.
// A run of less than a day counts its first hour once, and scales the rest up.
func TestMeteredBudget(t *testing.T) {
	skipIfShort(t)
	runs := map[int]time.Duration{10: 4 * time.Hour}
	if measuring {
		runs = map[int]time.Duration{10: 24 * time.Hour, 300: 3 * time.Hour}
	}
	for size, length := range runs {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			others := size - len(meters) - 2
			source := fmt.Sprintf("network = 'test'\n[site.hub]\naddress = 'hub.example:7400'\n[site.edge]\naddress = 'edge.example:7400'\n[site.'shop-{001..%03d}']\n", others)
			for _, meter := range meters {
				source += "[site." + meter.name + "]\n"
			}
			source += "[[link]]\nbetween = ['hub', ['edge', 'shop-00*']]\n[[link]]\nbetween = ['hub', '*']\nmetered = true\ncost = 2\n"
			simulate(t, source, func(f *fleet) { measureBudget(f, size, others, length) })
		})
	}
}

func measureBudget(f *fleet, size, others int, length time.Duration) {
	lookups := map[string]*atomic.Int64{}
	for _, meter := range meters {
		count := new(atomic.Int64)
		lookups[meter.name] = count
		f.sites[meter.name].config.Network.Resolve = func(ctx context.Context, name string) ([]net.Addr, error) {
			count.Add(1)
			return f.wan.Resolve(ctx, name)
		}
		if meter.name != "down" {
			f.around(meter.name, meter.path)
		}
	}
	f.start()
	time.Sleep(time.Minute)
	f.around("down", cut)
	f.around("down-tcp", cut)

	spent := func() map[string]int64 {
		bytes := map[string]int64{}
		for way, sent := range f.wan.Traffic() {
			bytes[way.From] += sent
			bytes[way.To] += sent
		}
		for name, count := range lookups {
			bytes[name] += count.Load() * lookupBytes
		}
		return bytes
	}
	turn := 0
	churn := func(length time.Duration) map[string]int64 {
		for range length / (2 * time.Minute) {
			turn++
			heal := f.around(fmt.Sprintf("shop-%03d", 1+turn%min(others, 9)), cut)
			time.Sleep(time.Minute)
			heal()
			time.Sleep(time.Minute)
		}
		return spent()
	}
	start, afterAnHour, end := spent(), churn(time.Hour), churn(length-time.Hour)
	for _, meter := range meters {
		name := meter.name
		day := afterAnHour[name] - start[name] + (end[name]-afterAnHour[name])*23/int64(length.Hours()-1)
		fmt.Printf("metered fleet=%d link=%s hours=%.0f bytes_per_day=%d\n", size, name, length.Hours(), day)
		// A link that is down carries no status reports, and one that is up leaves them a quarter.
		limit, state := int64(budgetBytes), "down"
		if strings.HasPrefix(name, "up") {
			limit, state = budgetBytes*3/4, "up"
		}
		if link := f.link(name); day > limit || link.State != state || state == "up" && link.Drops > 0 {
			f.Errorf("%s costs %d bytes a day: %+v", name, day, link)
		}
	}
	f.within(5*time.Minute, "the metered site has caught up with the others' returns", func() bool {
		for _, site := range f.sites["up"].Status().Sites {
			if strings.HasPrefix(site.Name, "shop") && site.State != "alive" {
				return false
			}
		}
		return true
	})
}
