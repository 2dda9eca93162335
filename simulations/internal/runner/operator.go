package runner

import (
	"context"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/workload"
	"github.com/ferrymq/ferry/topology"
)

const spreadPoll = 50 * time.Millisecond

// apply hands a site a new topology, as "ferry apply" does, and times its spread.
func (r *run) apply(ctx context.Context, f *fault, at *site) {
	running := at.awaitNode(ctx)
	if running.Node == nil {
		return
	}
	start := r.journal.Now()
	index, err := r.hand(ctx, f, at, running)
	if err != nil {
		r.fail("apply", fmt.Sprintf("%s was refused: %v", f.Subject, err))
		return
	}
	waiting := r.reach.reachable(f.Topology, at.name)
	for polls := 1; ; polls++ {
		maps.DeleteFunc(waiting, func(name string, _ bool) bool { return r.rollout.look(r.sites[name]) >= index })
		took := r.journal.Now() - start
		if polls%20 == 0 {
			connected := r.reach.reachable(f.Topology, at.name)
			maps.DeleteFunc(waiting, func(name string, _ bool) bool { return !connected[name] })
		}
		if len(waiting) == 0 {
			r.mu.Lock()
			defer r.mu.Unlock()
			f.spread = took
			return
		}
		if !bubble.Sleep(ctx, max(spreadPoll, took/20)) {
			return
		}
	}
}

func (r *run) hand(ctx context.Context, f *fault, at *site, running tenure) (index int, err error) {
	operator, err := federation.OpenOperator(filepath.Join(r.scratch, "sites", "operator"))
	if err != nil {
		return 0, err
	}
	current, _ := running.Versions()
	signed, err := operator.Sign(f.Topology, current)
	if err != nil {
		return 0, err
	}
	index = r.rollout.offer(version{topology: f.Topology, signed: signed}, f.Oracle)
	r.startAdded(f.Topology)
	_, err = running.Apply(ctx, signed, f.Strand)
	// A site that dies before it answers may have passed the version on, so it is handed the same one again.
	for err != nil && !at.lasts(running) {
		revived := at.awaitNode(ctx)
		if revived.Node == nil || revived == running {
			break
		}
		running = revived
		_, err = running.Apply(ctx, signed, f.Strand)
	}
	if err != nil {
		r.rollout.noteRefused(index)
	}
	return index, err
}

// deleteQueue deletes a queue as a client would, and declares and binds it again when the fault ends.
func (r *run) deleteQueue(ctx context.Context, f *fault, at *site) {
	queue := oracle.Place{Site: at.name, Vhost: f.Vhost, Name: f.Queue}
	var index int
	r.journal.Write(func(now time.Duration) {
		index = len(r.journal.Deletions)
		r.journal.Deletions = append(r.journal.Deletions, journal.Deletion{Queue: queue, From: now, To: journal.Never})
	})
	err := workload.Administer(ctx, at.dial, f.Vhost, func(channel *amqp.Channel) error {
		purged, err := channel.QueueDelete(f.Queue, false, false, false)
		r.journal.Write(func(time.Duration) { r.journal.Deletions[index].Purged += purged })
		return err
	})
	if err == nil && !f.stands && bubble.Sleep(ctx, f.End()-r.journal.Now()) {
		part := r.rollout.newest().SiteConfig(at.name)
		err = workload.Administer(ctx, at.dial, f.Vhost, func(channel *amqp.Channel) error { return declare(channel, part, queue) })
		r.journal.Write(func(now time.Duration) { r.journal.Deletions[index].To = now })
	}
	if err != nil && ctx.Err() == nil {
		r.fail("delete_queue", fmt.Sprintf("%v could not be deleted and declared again: %v", queue, err))
	}
}

func declare(channel *amqp.Channel, part *topology.SiteConfig, queue oracle.Place) error {
	// A queue of the topology comes back with all its options.
	_, err := channel.QueueDeclare(queue.Name, true, false, false, false, nil)
	for _, b := range part.Bindings {
		if err == nil && b.Vhost == queue.Vhost && b.Target == queue.Name && !b.ToExchange && b.Where == nil {
			err = channel.QueueBind(queue.Name, b.Key, b.Source, false, nil)
		}
	}
	return err
}

func (r *run) replayParked(ctx context.Context, at *site) {
	running := at.awaitNode(ctx)
	if running.Node == nil {
		return
	}
	replay := journal.Replay{Site: at.name, At: r.journal.Now(), Most: math.MaxInt}
	result, err := running.ReplayParked(ctx, node.ParkedFilter{})
	if err == nil {
		replay.Most = result.Done
	}
	r.journal.Write(func(time.Duration) { r.journal.Replays = append(r.journal.Replays, replay) })
	if err != nil && at.lasts(running) && ctx.Err() == nil {
		r.fail("replay_parked", fmt.Sprintf("%s could not replay: %v", at.name, err))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replayed += int64(result.Done)
}
