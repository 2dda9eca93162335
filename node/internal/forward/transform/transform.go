// Package transform runs shovels' jq programs at the source site.
//
// A message that such a shovel takes is stored in the shovel's intake, a list in the store. One goroutine for each shovel
// takes a batch from there, runs the program outside the store's lock, and then commits. An input leaves the intake in the record
// that puts its outputs on the lane, or parks it, and that saves $last and the counts. So after a crash each input has either
// had all of its effect or none. An open window is just messages that are still in the intake.
//
// Everything here belongs to the store's lock, except for a job while it runs.
package transform

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// The names in the store, each followed by a lane's.
const (
	intakePrefix = "transform/intake/"
	countsPrefix = "transform/counts/"
	markPrefix   = "transform/mark/"
	lastPrefix   = "transform/last/"
)

// Outlet is a shovel's way to its lane.
type Outlet interface {
	Offer(tx *store.Tx, rule *topology.Shovel, msg *message.Message) bool
	Send(tx *store.Tx, rule *topology.Shovel, msg message.Message, earlier *header.Header, born time.Duration)
}

// Stages holds a stage for each shovel here that has a program, or that had one and still has messages in its intake.
type Stages struct {
	here    *local.Site
	outlet  Outlet
	byLane  map[string]*stage
	known   []string // the lanes of all that have ever had one
	closed  bool
	running sync.WaitGroup

	observer    Observer
	notes, head []byte // scratch
}

// New makes the stages of whichever topology is in force at a site.
func New(here *local.Site, outlet Outlet) *Stages {
	return &Stages{here: here, outlet: outlet, byLane: map[string]*stage{}}
}

// Adopt starts, replaces and stops stages for a new topology. A new program takes over the intake of the old one.
func (all *Stages) Adopt(tx *store.Tx) {
	if all.closed {
		return
	}
	rules, wanted := map[string]*topology.Shovel{}, map[string]bool{}
	for _, name := range tx.Lists(intakePrefix) {
		wanted[strings.TrimPrefix(name, intakePrefix)] = true
	}
	for _, name := range tx.Keys(countsPrefix) {
		wanted[strings.TrimPrefix(name, countsPrefix)] = true
	}
	for i := range all.here.Graph.Config.Shovels {
		rule := &all.here.Graph.Config.Shovels[i]
		if rules[rule.Lane] = rule; rule.Transform.Program != nil {
			wanted[rule.Lane] = true
		}
	}
	all.known = slices.Sorted(maps.Keys(wanted))
	for _, lane := range all.known {
		old, rule := all.byLane[lane], rules[lane]
		if old != nil && old.program == digestOf(rule) {
			old.follow(rule)
			continue
		}
		if old != nil {
			old.stop()
		}
		s := newStage(tx, all, lane, rule)
		if all.byLane[lane] = s; !s.retireIfDone(tx) && !s.paused {
			all.running.Go(s.work)
		}
	}
}

// Close stops every stage. It does not wait for a program that is stuck in one step.
func (all *Stages) Close() {
	all.here.Store.Update(func(*store.Tx) {
		all.closed = true
		for _, s := range all.byLane {
			s.stop()
		}
	})
	all.running.Wait()
}

// Run wakes the stages that wait for room on a lane, among the parked messages or on the disk.
func (all *Stages) Run(*store.Tx) {
	for _, s := range all.byLane {
		if s.blocked {
			s.wake.Raise()
		}
	}
}

// Take stores a message for a shovel's program. It reports false if the shovel has no stage.
func (all *Stages) Take(tx *store.Tx, rule *topology.Shovel, msg message.Message, earlier *header.Header, born time.Duration) bool {
	s := all.byLane[rule.Lane]
	if s == nil {
		return false
	}
	input := header.Header{Vhost: rule.Vhost, Queue: rule.FromQueue, Moved: true, Input: true}
	if earlier != nil {
		input.Shovels = earlier.Shovels
	}
	all.notes = input.Append(all.notes[:0])
	msg.RoutingHeader = all.notes
	all.head = msg.AppendHeader(all.head[:0])
	s.intake.add(tx, tx.Write(all.head, msg.Body), born)
	for s.backlog.Overflow == topology.DropOldest && s.overLimit() && s.intake.dropOldest(tx) {
		s.counts.Dropped++
		s.counts.save(tx, s.lane)
	}
	s.wake.Raise()
	return true
}

// HasRoom reports whether a shovel's intake is within the limit of its backlog. If not, those who wait are woken when it is.
func (all *Stages) HasRoom(lane string) bool {
	s := all.byLane[lane]
	if s == nil || s.backlog.Overflow == topology.DropOldest || !s.overLimit() {
		return true
	}
	s.roomWanted = true
	return false
}

// Busy reports whether a shovel should leave messages in its source queue for now. If so, the worker is woken later.
func (all *Stages) Busy(lane string) bool {
	s := all.byLane[lane]
	if s == nil {
		return false
	}
	messages, bytes := s.intake.unread()
	busy := s.paused || messages >= local.StepMessages || bytes >= local.StepBytes
	s.roomWanted = s.roomWanted || busy
	return busy
}

// HeldBytes is the size of a vhost's intakes.
func (all *Stages) HeldBytes(vhost string) (bytes int64) {
	for _, s := range all.byLane {
		if s.rule != nil && s.rule.Vhost == vhost {
			bytes += s.intake.list.Bytes()
		}
	}
	return bytes
}
