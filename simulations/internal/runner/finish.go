package runner

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/check"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/simulations/internal/workload"
)

const (
	settlePatience  = 15 * time.Minute // without progress
	readoutPatience = 2 * time.Minute
	quietWindow     = 30 * time.Second
	quietAttempts   = 10
)

var (
	machineFaults  = []scenario.Kind{scenario.Crash, scenario.PowerCut, scenario.Wipe, scenario.Restore, scenario.Pause, scenario.FillDisk, scenario.Damage, scenario.FailFsync, scenario.HangDisk, scenario.FailOutside}
	unsteadyFaults = []scenario.Kind{scenario.Flap, scenario.Degrade}
	cuttingFaults  = []scenario.Kind{scenario.Isolate, scenario.Partition, scenario.Cut, scenario.CutOneWay, scenario.Split}
)

// ending is what the last stages of a run found.
type ending struct {
	check.Ending
	settledAt time.Duration
	traffic   map[wan.Direction]int64
}

// finish lets the backlogs drain, checks that the network is whole and quiet, and reads out the queues.
func (r *run) finish(ctx context.Context, consumers *group) ending {
	var end ending
	end.FaultStands = r.standing(slices.Concat(machineFaults, unsteadyFaults, cuttingFaults)...)
	end.Settled = r.settle(ctx, max(settlePatience, r.Expect.DrainedWithin)+r.allWindows(), func(a *journal.Arrival) bool { return a.Prompt })
	end.settledAt = r.journal.Now()
	consumers.stop()
	if !r.standing(unsteadyFaults...) {
		r.checkConverged(ctx)
	}
	if end.Settled && !end.FaultStands {
		r.checkQuiet(ctx)
		defer r.noteListings()()
	}
	end.traffic = r.network.Traffic()
	measured := r.monitor.drained

	r.readState(ctx, end.Settled && !end.FaultStands)
	r.readOut(ctx)
	if !end.FaultStands {
		r.checkDisksFreed(ctx)
		r.checkReplicasRejoined(ctx)
	}
	r.monitor.drained = measured // emptying a full queue by hand is not a drain
	end.At, end.Claims = r.journal.Now(), r.claims()
	end.Retired, end.Filled = r.retired(), r.monitor.filled
	r.audit(ctx, &end.Ending)
	if !end.FaultStands {
		r.report(check.Emptied(end.Claims.Backlogs, end.Retired))
	}
	return end
}

// settle waits until nothing is on its way and no more arrivals of interest come, and reports
// whether that happened. It gives up once there has been no progress for a while.
func (r *run) settle(ctx context.Context, patience time.Duration, ofInterest func(*journal.Arrival) bool) bool {
	start := r.journal.Now()
	least, progressAt, seen, calm := int64(math.MaxInt64), start, 0, 0
	for now := start; now-progressAt < patience; now = r.journal.Now() {
		if !r.monitor.watchUntil(ctx, now+min(time.Minute, max(time.Second, (now-start)/lookGrowth))) {
			break
		}
		arrived := false
		r.journal.Write(func(time.Duration) {
			for ; seen < len(r.journal.Arrivals); seen++ {
				arrived = arrived || ofInterest(&r.journal.Arrivals[seen])
			}
		})
		pending := r.pending()
		if pending < least {
			least, progressAt = pending, now
		}
		if calm++; pending > 0 || arrived {
			calm = 0
		} else if calm == 2 {
			return true
		}
	}
	return false
}

// pending counts what the nodes say is still on its way, at the last look.
func (r *run) pending() (messages int64) {
	var versions []journal.Version
	r.journal.Write(func(time.Duration) { versions = slices.Clone(r.journal.Versions) })
	retired := r.retired()
	for _, name := range r.names {
		if retired[name] {
			continue
		}
		status := r.monitor.statuses[name]
		if status == nil {
			messages++ // nobody knows
			continue
		}
		for _, backlog := range status.Backlogs {
			for _, lane := range backlog.Lanes {
				messages += lane.Messages + lane.Skipped
			}
		}
		for _, transform := range status.Transforms {
			messages += transform.Waiting
		}
		judge := versions[max(0, r.rollout.look(r.sites[name]))].Oracle
		for _, queue := range status.Queues {
			if queue.Ready > 0 && judge.IsShovelled(oracle.Place{Site: name, Vhost: queue.Vhost, Name: queue.Name}) {
				messages += int64(queue.Ready)
			}
		}
	}
	return messages + r.pendingOutside()
}

// checkConverged requires membership to have been right soon enough after the heal, and to be right now.
func (r *run) checkConverged(ctx context.Context) {
	m, limit := r.monitor, r.Expect.ConvergedWithin
	deadline := r.journal.Now() + limit
	failures := r.membership(m.statuses)
	for failures != nil && r.journal.Now() < deadline && m.watchUntil(ctx, r.journal.Now()+5*time.Second) {
		failures = r.membership(m.statuses)
	}
	if failures == nil && m.converged > limit {
		failures = []check.Failure{{Check: "converged", Message: "membership took " + m.converged.String() + " to come right, not at most " + limit.String()}}
	}
	r.report(failures)
}

func (r *run) checkQuiet(ctx context.Context) {
	t := r.rollout.newest()
	var failures []check.Failure
	least := check.LeastTraffic{}
	for range quietAttempts {
		before := bothWays(r.network.Traffic())
		r.monitor.watchUntil(ctx, r.journal.Now()+quietWindow)
		during := bothWays(r.network.Traffic())
		for pair := range during {
			during[pair] -= before[pair]
		}
		if failures = check.Quiet(least.With(during), quietWindow, func(site string) int { return len(t.Links(site)) }); failures == nil {
			return
		}
	}
	r.report(failures)
}

func bothWays(traffic map[wan.Direction]int64) map[check.Pair]int64 {
	sums := map[check.Pair]int64{}
	for direction, bytes := range traffic {
		sums[check.Pair{From: min(direction.From, direction.To), To: max(direction.From, direction.To)}] += bytes
	}
	return sums
}

// readOut empties every queue. A machine that is still out of action is brought back, but alone.
func (r *run) readOut(ctx context.Context) {
	for _, f := range r.faults {
		if f.stands && (slices.Contains(machineFaults, f.Kind) || f.struck != nil) && !r.masked(f) {
			r.network.Add(scenario.Isolation(f.Sites...))
			r.changeFaults(f.end)
		}
	}
	r.liftLimits(ctx)
	queues := map[oracle.Place]bool{}
	r.journal.Write(func(time.Duration) {
		for _, version := range r.journal.Versions {
			for _, queue := range version.Oracle.Queues() {
				queues[queue] = true
			}
		}
	})
	readers := newGroup(ctx)
	defer readers.stop()
	for queue := range queues {
		spec := scenario.Consumer{Window: scenario.Window{For: scenario.Forever}, Queue: queue}
		readers.start((&workload.Consumer{Consumer: spec, ID: -1, Readout: true, Dial: r.sites[queue.Site].dial, Journal: r.journal}).Run)
	}
	r.settle(ctx, readoutPatience, func(*journal.Arrival) bool { return true })
}

func (r *run) claims() check.Claims {
	claims := check.Claims{
		Backlogs: map[check.Pair]int64{}, Parked: map[string]int64{}, DroppedInQueue: map[oracle.Place]int64{},
		DroppedAtOrigin: map[check.Pair]int64{}, DroppedAtDestination: map[check.Pair]int64{},
		ParkedDropped: map[string]int64{}, CatchUpMissed: r.monitor.missed,
		AwaitingProgram: map[string]int64{}, DroppedBeforeProgram: map[string]int64{},
		Delayed: map[oracle.Place]int64{}, DamagedQueued: map[string]int64{}, DamagedOnLanes: map[check.Pair]int64{},
	}
	for name, status := range r.monitor.statuses {
		claims.Parked[name], claims.DamagedQueued[name] = status.Parked, status.Damaged.Queued
		claims.ParkedDropped[name] = status.ParkedDropped
		for _, transform := range status.Transforms {
			claims.AwaitingProgram[name] += transform.Waiting
			claims.DroppedBeforeProgram[name] += transform.Dropped
		}
		for _, backlog := range status.Backlogs {
			pair := check.Pair{From: name, To: backlog.To}
			claims.Backlogs[pair] += backlog.Messages
			for _, lane := range backlog.Lanes {
				claims.DroppedAtOrigin[pair] += lane.Dropped
				claims.DamagedOnLanes[pair] += lane.Damaged
			}
		}
		for _, arrivals := range status.Arrivals {
			claims.DroppedAtDestination[check.Pair{From: arrivals.From, To: name}] += arrivals.Dropped
		}
		for _, queue := range status.Queues {
			place := oracle.Place{Site: name, Vhost: queue.Vhost, Name: queue.Name}
			claims.DroppedInQueue[place], claims.Delayed[place] = queue.Expired+queue.Overflowed, int64(queue.Delayed)
		}
	}
	return claims
}
