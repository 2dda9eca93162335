package broker

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

func TestCommitIsWholeOrAbsentAfterACrash(t *testing.T) {
	for _, synced := range []bool{false, true} {
		withSite(t, func(s *site) {
			s.declare(routing.QueueSpec{DeadLetter: new(""), DeadLetterKey: new("dead")})
			s.declare(routing.QueueSpec{Name: "dead"})
			s.declare(routing.QueueSpec{Name: "out", Durability: new(message.Relaxed)})
			s.sendEach("a b")
			watcher, p := s.consumer(0, ConsumerSpec{Queue: "out"}), s.transactional()
			p.ok(p.Consume(ConsumerSpec{Queue: "q", Tag: "c"}))
			p.hears("a b")
			p.answer(1, queue.Ack)
			p.answer(2, queue.Discard)
			p.send("reply", "key", "out")
			s.disk.hold()
			result := make(chan error, 1)
			go func() { result <- p.Commit(context.Background()) }()
			watcher.hears("")
			equal(s.t, "answers", len(result), 0)
			want := []string{"a* b*", "", ""}
			if synced {
				s.disk.step()
				want = []string{"", "b", "reply*"}
			}
			s.crash()
			equal(s.t, "committed", <-result == nil, synced)
			for i, queue := range []string{"q", "dead", "out"} {
				s.holds(queue, want[i])
			}
		})
	}
}

func TestCommitThatDoesNotFitChangesNothing(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.declare(routing.QueueSpec{Name: "small", MaxLength: new(int64(1)), Overflow: new(routing.RejectNew)})
		s.send("a")
		p := s.transactional()
		must(p.Get("q", false))
		p.answer(1, queue.Ack)
		p.post(numbered("b", 1), letter("c", "key", "small"), letter("d", "key", "small"))
		p.refused(p.Commit(s.t.Context()), "nothing was committed")
		p.Close()
		p.refused(p.Commit(s.t.Context()), "closed")
		s.holds("q", "a*")
		s.highestIs("")
		s.send("e", "key", "small")
		s.holds("small", "e")
	})
}

func TestTransactionsAreBounded(t *testing.T) {
	withSite(t, func(s *site) {
		p := s.transactional()
		p.post(slices.Repeat([]Publication{letter("")}, maxTransactionMessages)...)
		p.refused(p.publish(s.t.Context(), []Publication{letter("")}), "commit sooner")
		p.ok(p.Rollback())

		// The channels of a connection share the bytes.
		other := p.client.NewChannel(2)
		p.ok(other.EnableTransactions())
		other.transaction.bytes = maxTransactionBytes
		p.refused(p.publish(s.t.Context(), []Publication{letter("a")}), "commit sooner")
		p.ok(other.Rollback())
		p.send("a")
	})
}

// copyingOutlet says that it would write each message many times.
type copyingOutlet struct{ homeOutlet }

func (copyingOutlet) Plan(_ *store.Tx, r *vhosts.Plan) Outcome {
	r.Copies = 100
	return Placed
}

func (copyingOutlet) Send(*store.Tx, *vhosts.Plan) {}

func TestCommitTooLargeForOneRecordIsRefused(t *testing.T) {
	large := letter(string(make([]byte, 1<<20)))
	withSite(t, func(s *site) {
		s.store.Update(func(tx *store.Tx) { s.broker.Vhosts.SetForwarder(tx, copyingOutlet{}) })
		p := s.transactional()
		p.post(slices.Repeat([]Publication{large}, 8)...)
		p.refused(p.Commit(s.t.Context()), "commit sooner")
	})
}

func TestACommitsDeadLettersAreWrittenInSteps(t *testing.T) {
	large := letter(string(make([]byte, 1<<20)))
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{DeadLetter: new("amq.fanout")})
		s.declare(routing.QueueSpec{Name: "dead"})
		s.ok(s.client.Bind(routing.BindingSpec{Source: "amq.fanout", Target: "dead"}))
		s.post(slices.Repeat([]Publication{large}, 8)...)
		s.store.Update(func(tx *store.Tx) { s.broker.Vhosts.SetForwarder(tx, copyingOutlet{}) })
		p := s.transactional()
		for must(p.Get("q", false)) {
			p.events()
		}
		p.answer(0, queue.Discard)
		s.disk.hold()
		committed := make(chan error)
		go func() { committed <- p.Commit(s.t.Context()) }()
		equal(s.t, "dead letters in the commit's record", s.status("dead").Ready, 1)
		s.disk.release()
		s.ok(<-committed)
		equal(s.t, "dead letters", s.status("dead").Ready, 8)
	})
}

func TestAcksCommitOnAFullDisk(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.send("a")
		p := s.transactional()
		must(p.Get("q", false))
		s.disk.with(func() { s.disk.full = true })
		for i := 0; i < 100 && !s.store.Health().Full; i++ {
			s.store.Update(func(tx *store.Tx) { tx.Put("filler", make([]byte, 1<<20)) })
			sleep(time.Second)
		}
		equal(s.t, "full", s.store.Health().Full, true)
		p.answer(1, queue.Ack)
		ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
		defer cancel()
		p.ok(p.Commit(ctx))
		equal(s.t, "unacked", s.status("q").Unacked, 0)
	})
}

// fullOutlet has no room for messages with the key "away".
type fullOutlet struct{ homeOutlet }

func (fullOutlet) Plan(_ *store.Tx, r *vhosts.Plan) Outcome {
	if r.Message.Key == "away" {
		return MustWait
	}
	return Unrouted
}

func TestCommitWaitsAsAWholeForAFullBacklog(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.store.Update(func(tx *store.Tx) { s.broker.Vhosts.SetForwarder(tx, fullOutlet{}) })
		p := s.transactional()
		p.post(numbered("a", 1), numbered("b", 2, "key", "away"))
		result := make(chan error, 1)
		go func() { result <- p.Commit(s.t.Context()) }()
		p.hears("blocked")
		s.holds("q", "")
		s.highestIs("")
		s.store.Update(func(tx *store.Tx) {
			s.broker.Vhosts.SetForwarder(tx, homeOutlet{})
			s.broker.Vhosts.RoomMade(tx)
		})
		p.ok(<-result)
		p.hears("unblocked")
		s.holds("q", "a")
	})
}
