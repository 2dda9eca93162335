package runner

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/check"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/report"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

const (
	// A sample costs the square of the number of sites, so a large network gets fewer.
	mostSamples, fewestSamples, statusesPerRun = 240, 40, 8000
	// After the heal the monitor looks soon, then at intervals that grow with the time since.
	soonestLook = 500 * time.Millisecond
	lookGrowth  = 8
)

// monitor reads the nodes' status now and then, for the charts and the capacity figures.
type monitor struct {
	*run
	heal               time.Duration
	drained, converged time.Duration // after the heal; Never until then

	statuses   map[string]*node.Status // the last look; nil for a site that could not answer
	samples    []report.Sample
	peaks      []report.Site
	growths    []growth // by site
	lanes      map[laneName]*laneWatch
	problems   map[string]bool // the codes seen
	filled     map[string]bool // the sites seen with a full disk
	fullAt     []journal.Span  // and each moment at which one was
	linkDrops  map[check.Pair]int64
	dropsKnown map[check.Pair]int // in the node's present life
	// The rises in each site's count of what it could not keep while it caught up, and that count at the last look.
	missed, missedKnown map[string]int64
}

type laneName struct{ site, lane, to string }

type laneWatch struct {
	growth
	limitBytes int64
}

func newMonitor(r *run) *monitor {
	m := &monitor{
		run: r, drained: journal.Never, converged: journal.Never, growths: make([]growth, len(r.names)),
		problems: map[string]bool{}, filled: map[string]bool{}, lanes: map[laneName]*laneWatch{}, linkDrops: map[check.Pair]int64{}, dropsKnown: map[check.Pair]int{},
		missed: map[string]int64{}, missedKnown: map[string]int64{},
	}
	for _, name := range r.names {
		m.peaks = append(m.peaks, report.Site{Name: name})
	}
	return m
}

// watchUntil looks at intervals, the last time at the given moment. It reports false if ctx ended.
func (m *monitor) watchUntil(ctx context.Context, until time.Duration) bool {
	samples := time.Duration(min(mostSamples, max(fewestSamples, statusesPerRun/len(m.names))))
	for now := m.journal.Now(); now < until; now = m.journal.Now() {
		interval := max(time.Second, max(m.Duration, now)/samples)
		if now >= m.heal && max(m.drained, m.converged) == journal.Never {
			interval = min(interval, max(soonestLook, (now-m.heal)/lookGrowth))
		}
		if !bubble.Sleep(ctx, min(interval, until-now)) {
			return false
		}
		m.sample()
	}
	return ctx.Err() == nil
}

func (m *monitor) sample() {
	now := m.journal.Now()
	sample := report.Sample{At: now, Messages: make([]int64, len(m.names))}
	if len(m.samples) > 0 {
		copy(sample.Messages, m.samples[len(m.samples)-1].Messages) // a site that is down still has its backlog
	}
	m.statuses = map[string]*node.Status{}
	drained := true
	for i, name := range m.names {
		running := m.sites[name].serving()
		if running == nil {
			drained = false
			continue
		}
		status := running.Status()
		m.statuses[name] = &status
		m.rollout.look(m.sites[name])
		if m.sites[name].replicated() {
			m.lagging(name)
		}
		for _, problem := range status.Problems {
			m.checkAlarm(name, problem)
			m.problems[string(problem.Code)] = true
		}
		if lacksSpace(name, &status) {
			m.filled[name], m.fullAt = true, append(m.fullAt, journal.Span{Site: name, From: now, To: now})
		}
		m.countLinkDrops(name, &status)
		m.missed[name] += max(0, status.CatchUpMissed-m.missedKnown[name])
		m.missedKnown[name] = status.CatchUpMissed
		var oldest time.Duration
		sample.Messages[i], oldest = m.measure(i, &status, now)
		sample.Oldest = max(sample.Oldest, oldest)
		drained = drained && (sample.Messages[i] == 0 || !scenario.Lists(m.rollout.newest(), name) || oldest < now-m.heal)
	}
	m.samples = append(m.samples, sample)
	m.observe(now)
	if now <= m.heal {
		return
	}
	if drained {
		m.drained = min(m.drained, now-m.heal)
	}
	if m.converged == journal.Never && m.membership(m.statuses) == nil {
		m.converged = now - m.heal
	}
}

// measure follows one site's backlogs, and returns their messages and the age of the oldest.
func (m *monitor) measure(i int, status *node.Status, now time.Duration) (messages int64, oldest time.Duration) {
	var bytes int64
	for _, backlog := range status.Backlogs {
		messages, bytes = messages+backlog.Messages, bytes+backlog.Bytes
		for _, lane := range backlog.Lanes {
			oldest = max(oldest, time.Duration(lane.OldestSeconds*float64(time.Second)))
			if lane.MaxBytes == 0 {
				continue
			}
			name := laneName{m.names[i], lane.Lane, backlog.To}
			if m.lanes[name] == nil {
				m.lanes[name] = &laneWatch{}
			}
			m.lanes[name].limitBytes = lane.MaxBytes
			m.lanes[name].add(reading{now, lane.Bytes, lane.Bytes})
		}
	}
	m.peaks[i].PeakBacklogBytes = max(m.peaks[i].PeakBacklogBytes, bytes)
	for _, relayed := range status.Relayed {
		bytes += relayed.Bytes // a relay's copies fill its disk too
	}
	m.growths[i].add(reading{now, bytes, m.sites[m.names[i]].disk().UsedBytes()})
	m.peaks[i].PeakBacklogMessages = max(m.peaks[i].PeakBacklogMessages, messages)
	return messages, oldest
}

func (m *monitor) countLinkDrops(name string, status *node.Status) {
	for _, link := range status.Links {
		end := check.Pair{From: name, To: link.Peer}
		m.linkDrops[end] += int64(max(0, link.Drops-m.dropsKnown[end]))
		m.dropsKnown[end] = link.Drops
	}
}

// restarted notes that a site's counters begin again.
func (m *monitor) restarted(name string) {
	for _, peer := range m.names {
		delete(m.dropsKnown, check.Pair{From: name, To: peer})
	}
}
