// Package runner plays a scenario: it starts a real node for each site inside a
// bubble, drives the clients and the faults, and hands what it saw to the checkers.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/check"
	"github.com/ferrymq/ferry/simulations/internal/disk"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/report"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/simulations/internal/workload"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

const (
	watchdogPatience = 2 * time.Minute
	pulsesPerRun     = 5000
	// lingerTime lets the sleeping goroutines of closed libraries wake and end.
	lingerTime      = time.Hour
	startTimeout    = time.Minute
	maxFailureCount = 20
)

// Options say how one run is made and watched.
type Options struct {
	Seed     uint64
	Log      io.Writer                   // nil: the nodes do not log
	Progress func(elapsed time.Duration) // in virtual time
	// Observe, if set, is called at each sample, inside the bubble. It must not wait.
	Observe func(Observation)
}

// run is the state of one run. The goroutine in play owns all but what is marked.
type run struct {
	*scenario.Scenario
	options Options
	scratch string

	journal   *journal.Journal
	network   *wan.Network
	sites     map[string]*site
	names     []string
	consumers []*workload.Consumer
	state     *stateClients
	monitor   *monitor
	rollout   *rollout
	reach     reach
	faults    []*fault
	blocks    blocks
	failovers atomic.Int64

	mu       sync.Mutex // guards the rest, and each fault's outcome
	failures []check.Failure
	replayed int64
}

// Run plays the scenario once. An error means that there is no verdict.
func Run(ctx context.Context, s *scenario.Scenario, options Options) (*report.Result, error) {
	started := time.Now()
	scratch, err := os.MkdirTemp("", "ferry-sim-")
	if err != nil {
		return nil, fmt.Errorf("make a folder for the simulated sites: %w", err)
	}
	defer func() { _ = os.RemoveAll(scratch) }() // what is left in the temporary folder does no harm

	r := &run{Scenario: s, options: options, scratch: scratch, names: s.SiteNames(), sites: map[string]*site{}}
	var ending ending
	var playErr error
	watch := bubble.Options{Pulse: max(s.Duration/pulsesPerRun, 100*time.Millisecond), Patience: watchdogPatience, Progress: options.Progress}
	if err := bubble.Run(ctx, watch, func(ctx context.Context) { ending, playErr = r.play(ctx) }); err != nil {
		return nil, err
	}
	if playErr != nil {
		return nil, playErr
	}
	result, err := r.judgeUnlessStopped(ctx, ending)
	if err != nil {
		return nil, err
	}
	result.WallSeconds = time.Since(started).Seconds()
	return result, nil
}

// judgeUnlessStopped does not wait for the checkers once ctx has ended, as they may have millions of messages to go.
func (r *run) judgeUnlessStopped(ctx context.Context, end ending) (*report.Result, error) {
	var result *report.Result
	judged := make(chan error, 1)
	go func() {
		var err error
		result, err = r.judge(end)
		judged <- err
	}()
	select {
	case err := <-judged:
		return result, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (r *run) play(ctx context.Context) (end ending, err error) {
	if err := r.build(); err != nil {
		return end, err
	}
	machines := newGroup(ctx)
	defer func() {
		machines.stop()
		for _, s := range r.sites {
			for _, m := range s.machines {
				err = errors.Join(err, m.disk.Close())
			}
		}
		time.Sleep(lingerTime)
	}()
	for _, s := range r.sites {
		for _, m := range s.machines {
			machines.start(func(ctx context.Context) { m.supervise(ctx, r.fail) })
		}
		if s.replicated() {
			machines.start(func(ctx context.Context) { r.watchLeader(ctx, s) })
		}
	}
	if err := r.awaitStart(ctx); err != nil {
		return end, err
	}
	if err := r.prepareOutside(ctx); err != nil {
		return end, err
	}

	publishers, consumers, faults := newGroup(ctx), newGroup(ctx), newGroup(ctx)
	for id, spec := range r.Consumers {
		consumer := &workload.Consumer{Consumer: spec, ID: id, Dial: r.sites[spec.Queue.Site].dial, Journal: r.journal}
		r.consumers = append(r.consumers, consumer)
		consumers.start(consumer.Run)
	}
	for id, spec := range r.Publishers {
		spec.Awaits = r.subscriptionsAt(spec.Site, spec.Vhost)
		publishers.start(func(ctx context.Context) {
			workload.Publish(ctx, id, spec, r.Duration, r.options.Seed, r.sites[spec.Site].dial, r.journal)
		})
	}
	r.state = r.startState(ctx)
	faults.start(r.watchBlocks)
	r.direct(ctx, faults)
	publishers.Wait()
	publishers.stop()
	end = r.finish(ctx, consumers)
	faults.stop()
	end.Assurances = r.blocks.assurances
	return end, nil
}

// build makes the sites' folders, which must happen inside the bubble for their certificates to be valid there.
func (r *run) build() error {
	r.journal, r.network = journal.New(r.Oracle), wan.New(r.options.Seed)
	r.monitor, r.blocks.changed = newMonitor(r), wake.NewSignal()
	for _, rule := range r.WAN {
		r.network.Add(rule)
	}
	folders := filepath.Join(r.scratch, "sites")
	sites, err := r.initSites()
	if err != nil {
		return err
	}
	r.rollout, r.reach = newRollout(r.journal, r.Topology), reach{r.network, r.sites, r.Machines}
	logs, transforms := newLogs(r.options.Log, r.journal), newTransformLog(r.journal)
	for i, declared := range sites {
		s, machine, replicas := newSite(declared.Name), r.Machines[declared.Name], declared.Replicas
		s.awaitsApply, r.sites[s.name] = !scenario.Lists(r.Topology, s.name), s
		if replicas == nil {
			replicas = []topology.Replica{{Address: declared.Address}}
		}
		for n, replica := range replicas {
			folder, seed := folderOf(s.name, replica.Name), r.options.Seed<<16+uint64(i)+uint64(n)<<48
			s.add(replica.Name, r.network.AddHost(s.name, replica.Address, machine.NATTimeout),
				disk.New(seed, r.scratch, disk.Options{SyncLatency: machine.SyncLatency, CapacityBytes: machine.DiskBytes}),
				node.Config{
					Dir: filepath.Join(folders, folder), HTTP: "off", MQTT: mqttAddress,
					Network: node.Network{Resolve: r.network.Resolve}, Logger: logs(folder), ObserveTransforms: transforms.observer(s.name),
				})
		}
	}
	r.buildOutside()
	return nil
}

func (r *run) awaitStart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for _, name := range r.names {
		if !scenario.Lists(r.Topology, name) {
			continue
		}
		if r.sites[name].awaitNode(ctx).Node == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			reason := ""
			if len(r.failures) > 0 {
				reason = r.failures[0].Message
			}
			return errors.New(cmp.Or(reason, name+" did not start within a minute"))
		}
	}
	return nil
}

func (r *run) fail(name, message string) {
	r.report([]check.Failure{{Check: name, Message: fmt.Sprintf("at %v, %s", r.journal.Now().Round(time.Millisecond), message)}})
}

func (r *run) report(failures []check.Failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.failures) < maxFailureCount {
		r.failures = append(r.failures, failures...)
	}
}

// group is some goroutines that are stopped together.
type group struct {
	sync.WaitGroup
	ctx    context.Context
	cancel context.CancelFunc
}

func newGroup(parent context.Context) *group {
	ctx, cancel := context.WithCancel(parent)
	return &group{ctx: ctx, cancel: cancel}
}

func (g *group) start(work func(context.Context)) { g.Go(func() { work(g.ctx) }) }

func (g *group) stop() {
	g.cancel()
	g.Wait()
}
