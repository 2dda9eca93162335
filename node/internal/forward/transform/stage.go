package transform

import (
	"context"
	"errors"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/jq"
)

// roomRetry is how soon a blocked stage tries again, if nothing wakes it.
const roomRetry = time.Second

// minIntakeBytes keeps a small backlog limit from holding up a burst that the program would shrink.
const minIntakeBytes = 4 << 20

var errRemoved = errors.New("its shovel left the topology before the jq program had run")

// stage is one program of one shovel. Without a program it passes on what is left in the intake, and without a rule it parks that.
type stage struct {
	all       *Stages
	here      *local.Site
	lane      string
	transform topology.Transform
	program   records.Digest
	ctx       context.Context // ends when another stage takes over, and nothing is committed after that
	stop      context.CancelFunc
	wake      wake.Signal
	runner    *jq.Runner

	rule    *topology.Shovel
	backlog topology.Backlog // of its lane, whose max_bytes holds for the intake too
	intake  *intake
	last    *lastOutputs
	counts  counts

	paused, stuck bool
	blocked       bool // it has results for which there is no room
	roomWanted    bool // a publisher or a source queue waits for the intake to shrink
}

// digestOf stands for all of a rule that a stage cannot change while it runs.
func digestOf(rule *topology.Shovel) records.Digest {
	if rule == nil {
		return records.Digest{}
	}
	return records.DigestOf(rule.Transform.JQ, rule.Transform.Window.String())
}

func newStage(tx *store.Tx, all *Stages, lane string, rule *topology.Shovel) *stage {
	s := &stage{all: all, here: all.here, lane: lane, program: digestOf(rule), wake: wake.NewSignal(), counts: loadCounts(tx, lane), last: loadLast(tx, lane)}
	s.ctx, s.stop = context.WithCancel(context.Background())
	if s.follow(rule); rule != nil {
		s.transform = rule.Transform
	}
	s.intake = openIntake(tx, lane, s.transform.Window)
	program := s.transform.Program
	if program != nil {
		s.runner = program.NewRunner()
		s.counts.save(tx, lane)
	}
	if program == nil || !program.UsesLast {
		s.last.clear(tx)
	}
	if strikes := s.strikes(tx); strikes == 0 {
		s.mark(tx, 0) // any mark is another program's
	} else if s.paused = strikes >= maxStrikes; s.paused {
		s.here.Logger.Error("a shovel is paused, because the node died inside its jq program; apply a topology that changes the program", "shovel", lane)
	}
	return s
}

// retireIfDone ends a stage that has no program, once its intake is empty. The shovel's messages then go straight to its lane.
func (s *stage) retireIfDone(tx *store.Tx) bool {
	done := s.transform.Program == nil && s.intake.list.Len() == 0
	if done {
		s.stop()
		tx.Drop(s.intake.list)
		delete(s.all.byLane, s.lane)
	}
	return done
}

// follow takes up the shovel's rule in a new topology.
func (s *stage) follow(rule *topology.Shovel) {
	s.rule, s.backlog = rule, topology.Backlog{}
	for _, lane := range s.here.Graph.Config.Lanes {
		if lane.Name == s.lane {
			s.backlog = lane.Backlog
		}
	}
	s.wake.Raise()
}

// overLimit leaves out open windows, which would otherwise hold up the messages that they are waiting for.
func (s *stage) overLimit() bool {
	_, bytes := s.intake.unread()
	return s.backlog.MaxBytes > 0 && bytes > max(s.backlog.MaxBytes, minIntakeBytes)
}

// update runs fn in a transaction, unless the stage has been stopped.
func (s *stage) update(fn func(tx *store.Tx)) bool {
	if s.here.Store.WaitHeadroom(s.ctx) != nil {
		return false
	}
	s.here.Store.Update(func(tx *store.Tx) {
		if s.ctx.Err() == nil {
			fn(tx)
		}
	})
	return s.ctx.Err() == nil
}

// rest waits to be woken, for no longer than a time unless that is negative.
func (s *stage) rest(wait time.Duration) {
	var due <-chan time.Time
	if wait >= 0 {
		due = time.After(wait)
	}
	select {
	case <-s.wake:
	case <-due:
	case <-s.ctx.Done():
	}
}

func (s *stage) work() {
	for first := true; ; {
		var j *job
		var wait time.Duration
		if !s.update(func(tx *store.Tx) { j, wait = s.nextJob(tx) }) {
			return
		}
		if j == nil {
			s.rest(wait)
			continue
		}
		if s.runner != nil && !s.supervise(j, first) {
			return
		}
		first = false
		for runs := j.runs; s.update(func(tx *store.Tx) { runs = s.commit(tx, runs) }) && len(runs) > 0; {
			s.rest(roomRetry)
		}
	}
}

// nextJob reads the groups that are ready. With none, it says how long to rest.
func (s *stage) nextJob(tx *store.Tx) (*job, time.Duration) {
	if s.retireIfDone(tx) {
		return nil, 0
	}
	var wait time.Duration
	if len(s.intake.ready) == 0 {
		wait = s.intake.advance(tx)
		s.madeRoom(tx)
	}
	if len(s.intake.ready) == 0 {
		return nil, wait
	}
	j := &job{transform: s.transform, runner: s.runner, site: s.here.Name, runs: make([]run, 0, min(len(s.intake.ready), local.StepMessages))}
	var bytes int64
	for _, g := range s.intake.ready {
		if bytes >= local.StepBytes || len(j.runs) == local.StepMessages {
			break
		}
		r := run{inputs: make([]input, 0, len(g.entries))}
		for _, key := range g.entries {
			if entry, found := tx.Next(s.intake.list, key-1); !found || entry.Key != key {
				continue
			} else if msg, ok := read(tx, entry); ok {
				r.inputs = append(r.inputs, input{Message: msg, born: entry.Born})
			} else {
				tx.Remove(s.intake.list, key)
			}
		}
		switch {
		case len(r.inputs) == 0:
		case s.rule == nil:
			r.inputs[0].failure = errRemoved
		case s.runner == nil:
			r.source, r.outputs = &r.inputs[0], []message.Message{r.inputs[0].Message}
		case s.transform.Program.UsesLast:
			last, by := s.last.get(tx, r.inputs[0].Key)
			r.last, r.inherited = last, last != nil && by != s.program
		}
		j.runs, bytes = append(j.runs, r), bytes+g.bytes
	}
	return j, 0
}

func (s *stage) madeRoom(tx *store.Tx) {
	if s.roomWanted {
		s.roomWanted = false
		s.here.Rerouted(tx)
		s.here.Wake()
	}
}

// commit gives effect to runs, in order, and returns those for which there is no room yet.
func (s *stage) commit(tx *store.Tx, runs []run) []run {
	before := s.counts
	for ; len(runs) > 0 && s.fits(tx, &runs[0]); runs = runs[1:] {
		s.report(tx, &runs[0])
		s.apply(tx, &runs[0])
		if s.intake.ready[0].early {
			s.counts.ClosedEarly++
		}
		s.intake.finish(tx)
	}
	if s.blocked = len(runs) > 0; s.counts != before {
		s.counts.save(tx, s.lane)
	}
	return runs
}

// fits reports whether a run can be committed. Its outputs go together, so a split may take a backlog past its limit.
func (s *stage) fits(tx *store.Tx, r *run) bool {
	bytes := 0
	for i := range r.inputs {
		if in := &r.inputs[i]; in.failure != nil {
			if bytes += local.SizeOf(&in.Message); !s.here.Parked.HasRoom(tx, header.VhostOf(&in.Message)) {
				return false
			}
		}
	}
	for i := range r.outputs {
		if bytes += local.SizeOf(&r.outputs[i]); !s.all.outlet.Offer(tx, s.rule, &r.outputs[i]) {
			return false
		}
	}
	return bytes == 0 || s.here.Vhosts.MayMove(tx, bytes)
}

func (s *stage) apply(tx *store.Tx, r *run) {
	var passed int64
	for i := range r.inputs {
		if in := &r.inputs[i]; in.failure != nil {
			s.here.Park(tx, federation.Delivery{Origin: s.here.Name, Lane: s.lane, Born: in.born}, in.failure.Error(), in.Message)
			s.counts.Failed++
		} else {
			passed, s.counts.BytesIn = passed+1, s.counts.BytesIn+int64(len(in.Body))
		}
	}
	if len(r.outputs) == 0 {
		s.counts.Filtered += passed
		return
	}
	s.counts.Transformed, s.counts.Merged = s.counts.Transformed+1, s.counts.Merged+passed-1
	born := r.source.born
	if s.transform.Window > 0 {
		born = tx.Now() // or a backlog's max_age could drop it for the time that its window was open
	}
	earlier, _ := header.Decode(r.source.RoutingHeader) // Take wrote it
	for _, output := range r.outputs {
		s.all.outlet.Send(tx, s.rule, output, &earlier, born)
		s.counts.Outputs, s.counts.BytesOut = s.counts.Outputs+1, s.counts.BytesOut+int64(len(output.Body))
	}
	if s.runner != nil && s.transform.Program.UsesLast {
		s.counts.Forgotten += s.last.put(tx, r.source.Key, r.outputs[len(r.outputs)-1].Body, s.program)
	}
}
