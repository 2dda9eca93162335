package runner

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/pipe"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/simulations/internal/workload"
)

const (
	// mqttAddress only tells a node's two listeners apart.
	mqttAddress = "127.0.0.1:1883"
	// roomyDiskBytes is the least on which a site keeps its full 32 MiB of messages while it catches up.
	roomyDiskBytes = 256 << 20
	readingTime    = 5 * time.Second
)

// stateClients are the clients that bind, retain and keep sessions.
type stateClients struct {
	*group
	watchers []*workload.Watcher
	devices  []*workload.Device
}

func (r *run) startState(ctx context.Context) *stateClients {
	clients := &stateClients{group: newGroup(ctx)}
	clients.start(r.awaitSubscriptions)
	for id, spec := range r.Bindings {
		clients.start(func(ctx context.Context) {
			workload.Bind(ctx, fmt.Sprintf("binding-%d", id+1), spec, r.sites[spec.Exchange.Site].dial, r.journal)
		})
	}
	for id, spec := range r.Retainers {
		random := rand.New(rand.NewPCG(r.options.Seed, ^uint64(id)))
		clients.start(func(ctx context.Context) {
			workload.Retain(ctx, spec, r.Duration, random, r.sites[spec.Keys[0].Site].dial, r.journal)
		})
	}
	for exchange, keys := range r.Watched {
		watcher := &workload.Watcher{Exchange: exchange, Keys: keys, Dial: r.sites[exchange.Site].dial, Journal: r.journal}
		clients.watchers = append(clients.watchers, watcher)
		clients.start(watcher.Run)
	}
	for _, spec := range r.Devices {
		device := &workload.Device{Device: spec, Until: r.Duration, Dial: r.dialMQTT, Journal: r.journal}
		clients.devices = append(clients.devices, device)
		clients.start(device.Run)
	}
	return clients
}

func (r *run) dialMQTT(ctx context.Context, name string) (net.Conn, error) {
	return r.sites[name].balance(ctx, func(m *machine) *pipe.Listener { return m.mqtt })
}

// readState ends those clients. If the network is whole, it first asks each site for its retained values, and then empties the sessions.
func (r *run) readState(ctx context.Context, whole bool) {
	r.noteUpsets()
	if whole && len(r.state.watchers) > 0 {
		r.readValues(ctx)
	}
	r.state.stop()
	readers := newGroup(ctx)
	for _, device := range r.state.devices {
		readers.start(func(ctx context.Context) { device.ReadOut(ctx, readingTime) })
	}
	readers.Wait()
	readers.stop()
}

func (r *run) readValues(ctx context.Context) {
	readers := newGroup(ctx)
	defer readers.stop()
	var fresh []*workload.Watcher
	for _, live := range r.state.watchers {
		reader := &workload.Watcher{Exchange: live.Exchange, Keys: live.Keys, Dial: live.Dial, Journal: r.journal}
		fresh = append(fresh, reader)
		readers.start(reader.Run)
	}
	at := r.journal.Now()
	r.monitor.watchUntil(ctx, at+readingTime)
	var readings []journal.Reading
	for i, live := range r.state.watchers {
		for _, key := range live.Keys {
			readings = append(readings, journal.Reading{Exchange: live.Exchange, Key: key, At: at, Kept: fresh[i].Last(key), Last: live.Last(key)})
		}
	}
	r.journal.Write(func(time.Duration) { r.journal.Readings = readings })
}

func (r *run) noteUpsets() {
	harmless := []scenario.Kind{scenario.StopConsumer, scenario.DeleteQueue, scenario.ReplayParked}
	r.journal.Write(func(time.Duration) {
		for name, machine := range r.Machines {
			if machine.DiskBytes > 0 && machine.DiskBytes < roomyDiskBytes {
				r.journal.Cramped = append(r.journal.Cramped, journal.Span{Site: name, To: journal.Never})
			}
		}
		for _, f := range r.faults {
			if !slices.Contains(harmless, f.Kind) {
				r.journal.Upsets = append(r.journal.Upsets, journal.Span{From: f.Start, To: f.End()})
			}
			if f.Kind == scenario.FillDisk {
				for _, name := range f.Sites {
					r.journal.Cramped = append(r.journal.Cramped, journal.Span{Site: name, From: f.Start, To: f.End()})
				}
			}
			if f.Kind == scenario.Clock {
				r.journal.WrongClocks = true
			}
		}
		// A disk that fills by itself holds up its links as one that a fault has filled does.
		r.journal.Upsets = append(r.journal.Upsets, r.monitor.fullAt...)
		slices.SortStableFunc(r.journal.Upsets, func(a, b journal.Span) int { return cmp.Compare(a.From, b.From) })
	})
}
