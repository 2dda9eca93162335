// Package connector carries messages between a site and outside AMQP 0-9-1 brokers, Kafka and webhooks.
//
// The topology gives each outside end of a shovel a staging queue at the site that dials it; for an inbound end
// that is an exchange. A pump is a client of both brokers. It publishes to the inbound staging exchange, or
// empties the outbound staging queue, and acknowledges a message on one side only once the other side has it.
// The node gives each topology to Pumps, which runs one pump for each end.
//
// A pump retries, and its health reports. Outbound, one dispatcher keeps order, parks and acknowledges for every
// protocol, and a sender only makes one attempt. Secrets are read in login.go alone.
//
// No single message may stop a pump, so one that the other side can never take is parked. And an inbound
// AMQP pump never waits with deliveries in hand, because an outside queue may drop what comes back too often.
// Every connection is made through Config.Dial.
package connector

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net"
	"reflect"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

// Config is what the pumps need of their site.
type Config struct {
	Dir    string // where relative paths start
	Store  *store.Store
	Broker *broker.Broker
	Logger *slog.Logger
	Dial   func(ctx context.Context, hostPort string) (net.Conn, error)
	// Park sets aside a message that cannot go on, or reports that there is no room.
	Park func(tx *store.Tx, lane, reason string, message message.Message) bool
}

func (c *Config) park(lane, reason string, message message.Message) (parked bool) {
	c.Store.Update(func(tx *store.Tx) { parked = c.Park(tx, lane, printable(reason), message) })
	return parked
}

// Pumps keeps one pump running for each outside end of the topology in force.
type Pumps struct {
	config   Config
	overflow *overflow
	changed  wake.Signal
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu     sync.Mutex
	wanted map[endID]*pump
}

type endID struct {
	staging string
	inbound bool
}

// replacement is why a pump is stopped by a new topology, which has these ends.
type replacement struct{ ends []topology.OutsideEnd }

func (*replacement) Error() string { return "the topology has changed" }

// New returns pumps that dial nothing before Start.
func New(config Config) *Pumps {
	p := &Pumps{config: config, changed: wake.NewSignal()}
	p.overflow = newOverflow(config, func(staging string) *pump { return p.current()[endID{staging, true}] })
	return p
}

// Recover goes on with the inbound messages that an earlier run stored and could not yet put on their lanes.
// It comes after the first Adopt and before Start, so that no newer message overtakes them.
func (p *Pumps) Recover() { p.overflow.resume() }

// Adopt names the ends of a new topology. It never waits, so it may run inside a transaction.
func (p *Pumps) Adopt(ends []topology.OutsideEnd) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wanted := map[endID]*pump{}
	for _, end := range ends {
		id := endID{end.Staging, end.Inbound}
		if wanted[id] = p.wanted[id]; wanted[id] == nil || !reflect.DeepEqual(wanted[id].end, end) {
			wanted[id] = newPump(p.config, end, p.overflow)
		}
	}
	for id, earlier := range p.wanted {
		if wanted[id] != earlier {
			earlier.stop(&replacement{ends})
		}
	}
	p.wanted = wanted
	p.changed.Raise()
}

// Start runs the pumps until Close.
func (p *Pumps) Start() {
	var ctx context.Context
	ctx, p.stop = context.WithCancel(context.Background())
	p.running.Go(func() { p.supervise(ctx) })
}

// Close stops the pumps. It gives the acknowledgements that are on their way a second at most.
func (p *Pumps) Close() {
	p.stop()
	p.running.Wait()
	p.overflow.close()
}

func (p *Pumps) current() map[endID]*pump {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.wanted
}

func (p *Pumps) supervise(ctx context.Context) {
	var started map[endID]*pump
	for {
		select {
		case <-p.changed:
		case <-ctx.Done():
			for each := range maps.Values(started) {
				each.stop(nil)
			}
			return
		}
		wanted := p.current()
		for id, earlier := range started {
			if wanted[id] == earlier {
				continue
			}
			// Two pumps at one end would mix up its order.
			<-earlier.done
			if !id.inbound && p.current()[id] == nil {
				p.dropIfEmpty(id.staging)
			}
		}
		for id, each := range wanted {
			if started[id] != each {
				p.running.Go(each.run)
			}
		}
		started = wanted
	}
}

// dropIfEmpty removes a staging queue that outlived its shovel only because the pump was consuming from it.
func (p *Pumps) dropIfEmpty(queue string) {
	if client, err := p.config.Broker.Connect(broker.DefaultVhost); err == nil {
		_, _ = client.DeleteQueue(queue, true, true) // one with messages stays, and status reports it
		client.Close()
	}
}

// Fault says why one end of a shovel is not working.
type Fault struct{ Lane, Broker, Text string }

// Problems describes each end that is not working.
func (p *Pumps) Problems() (problems []Fault) {
	for _, each := range p.current() {
		if problem := each.health.problem(); problem != "" {
			problems = append(problems, Fault{each.end.Lane, each.end.Broker.String(), problem})
		}
	}
	slices.SortFunc(problems, func(a, b Fault) int { return cmp.Compare(a.Text, b.Text) })
	return problems
}

// Empties reports whether a queue of the default vhost is the staging queue of a current outbound end.
func (p *Pumps) Empties(queue string) bool { return p.current()[endID{staging: queue}] != nil }
