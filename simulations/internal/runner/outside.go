package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/disk"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/simulations/internal/workload"
	"github.com/ferrymq/ferry/topology"
)

const subscribePoll = 50 * time.Millisecond

// buildOutside emulates each outside broker with a stand-alone node. These are in r.sites, but not in r.names.
func (r *run) buildOutside() {
	vhosts, webhooks := map[string][]string{}, map[string]bool{}
	for _, b := range r.OutsideBrokers() {
		webhooks[b.Name] = b.Webhook
		for _, place := range slices.AppendSeq(slices.Clone(b.Queues), maps.Keys(b.Exchanges)) {
			vhosts[b.Name] = append(vhosts[b.Name], place.Vhost)
		}
	}
	logs, brokers := newLogs(r.options.Log, r.journal), map[string]*site{}
	for i, name := range slices.Sorted(maps.Keys(vhosts)) {
		brokers[name] = newSite(name).add("", r.network.AddHost(name, "", 0), disk.New(r.options.Seed, r.scratch, disk.Options{}), node.Config{
			Dir: filepath.Join(r.scratch, "outside", strconv.Itoa(i)), Standalone: true, HTTP: "off",
			Users: []topology.User{scenario.Guest(vhosts[name]...)}, Logger: logs(name),
		})
		brokers[name].webhook = webhooks[name]
	}
	for name, s := range r.sites {
		s.outside = func(address string) *site { return brokers[oracle.BrokerName(address, name)] }
	}
	maps.Copy(r.sites, brokers)
}

// dialOutside connects to an emulated broker in memory. No address ever reaches the operating system.
func (s *site) dialOutside(_ context.Context, address string) (net.Conn, error) {
	var broker *site
	if s.outside != nil {
		broker = s.outside(address)
	}
	if broker == nil {
		return nil, errors.ErrUnsupported
	}
	broker.mu.Lock()
	defer broker.mu.Unlock()
	if broker.leader.node == nil {
		return nil, errors.New("connection refused")
	}
	conn, err := broker.leader.listener.Dial()
	if err == nil && broker.webhook {
		conn = workload.Webhook(conn)
	}
	return conn, err
}

// prepareOutside declares what the shovels expect to find, and waits until those that read an exchange have bound to it.
func (r *run) prepareOutside(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for _, b := range r.OutsideBrokers() {
		var err error
		declare := func(vhost string, operation func(*amqp.Channel) error) {
			if err == nil {
				err = workload.Administer(ctx, r.sites[b.Name].dial, vhost, operation)
			}
		}
		for exchange, kind := range b.Exchanges {
			if !strings.HasPrefix(exchange.Name, "amq.") {
				declare(exchange.Vhost, func(c *amqp.Channel) error {
					return c.ExchangeDeclare(exchange.Name, kind, true, false, false, false, nil)
				})
			}
		}
		for _, queue := range b.Queues {
			declare(queue.Vhost, func(c *amqp.Channel) error {
				_, err := c.QueueDeclare(queue.Name, true, false, false, false, nil)
				return err
			})
		}
		for _, bound := range b.Bindings {
			declare(bound.Queue.Vhost, func(c *amqp.Channel) error {
				return c.QueueBind(bound.Queue.Name, bound.Key, bound.Exchange, false, nil)
			})
		}
		if err != nil {
			return fmt.Errorf("set up the emulated broker %s: %w", b.Name, err)
		}
	}
	for queue := range r.outsideSources(r.Topology) {
		for !r.isConsumed(queue) {
			if !bubble.Sleep(ctx, subscribePoll) {
				return fmt.Errorf("no shovel began to read %v within %v", queue, startTimeout)
			}
		}
	}
	return nil
}

// outsideSources returns the outside queues that shovels read, their own on an exchange included.
func (r *run) outsideSources(t *topology.Topology) map[oracle.Place]bool {
	sources := map[oracle.Place]bool{}
	for _, b := range r.OutsideBrokers() {
		for _, site := range b.Diallers {
			for _, end := range t.SiteConfig(site).Outside {
				if end.Inbound {
					sources[oracle.Place{Site: oracle.BrokerName(end.Broker.Address, site), Vhost: end.Broker.Vhost, Name: end.Queue}] = true
				}
			}
		}
	}
	return sources
}

// outsideQueue reports false if the broker cannot answer.
func (r *run) outsideQueue(place oracle.Place) (node.QueueStatus, bool) {
	running := r.sites[place.Site].serving()
	if running == nil {
		return node.QueueStatus{}, false
	}
	for _, queue := range running.Status().Queues {
		if queue.Vhost == place.Vhost && queue.Name == place.Name {
			return queue, true
		}
	}
	return node.QueueStatus{}, true
}

func (r *run) isConsumed(place oracle.Place) bool {
	queue, _ := r.outsideQueue(place)
	return queue.Consumers > 0
}

// pendingOutside counts the messages that have yet to cross to or from an outside broker.
func (r *run) pendingOutside() (messages int64) {
	for place := range r.outsideSources(r.rollout.newest()) {
		queue, known := r.outsideQueue(place)
		if messages += int64(queue.Ready + queue.Unacked); !known {
			messages++
		}
	}
	for _, status := range r.monitor.statuses {
		for i := 0; status != nil && i < len(status.Queues); i++ {
			if queue := &status.Queues[i]; strings.HasPrefix(queue.Name, topology.StagingPrefix) {
				messages += int64(queue.Ready + queue.Waiting + queue.Unacked)
			}
		}
	}
	return messages
}

func (r *run) failOutside(f *fault) {
	for _, b := range r.BrokersOf(f.Sites...) {
		switch broker := r.sites[b.Name].machines[0]; f.How {
		case scenario.OutsideCrashes:
			f.undo = append(f.undo, broker.kill((*disk.Disk).Crash))
			r.noteSpan(&r.journal.Crashes, b.Name, f)
		case scenario.OutsideHangs:
			f.undo = append(f.undo, broker.pause())
			r.noteSpan(&r.journal.Stalls, b.Name, f)
		case scenario.OutsideBlocks:
			f.undo = append(f.undo, broker.fill())
			r.noteSpan(&r.journal.Stalls, b.Name, f)
		}
	}
}
