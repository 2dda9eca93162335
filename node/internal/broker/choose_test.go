package broker

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
)

func TestRoundRobinSkipsAFullConsumer(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		x, y, z := s.consumer(0, ConsumerSpec{}), s.consumer(1, ConsumerSpec{}), s.consumer(0, ConsumerSpec{})
		s.sendEach("a b c d e f")
		x.hears("a d f")
		y.hears("b")
		z.hears("c e")
	})
}

func TestRandomDispatchFeedsAllButNotInTurn(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Dispatch: new(routing.Random)})
		x, y := s.consumer(0, ConsumerSpec{}), s.consumer(0, ConsumerSpec{})
		for i := range 400 {
			s.send(strconv.Itoa(i), "persistent", false)
		}
		var parities [2]int
		for _, event := range x.events() {
			parities[must(strconv.Atoi(string(event.Message.Body)))%2]++
		}
		// Each is 100, give or take 7.
		if min(parities[0], parities[1]) < 40 || max(parities[0], parities[1]) > 160 {
			s.t.Fatalf("one consumer got %v of the even and the odd messages", parities)
		}
		equal(s.t, "the other's share", len(y.events()), 400-parities[0]-parities[1])
	})
}

func TestFirstComeServesWhoeverHasWaitedLongest(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Dispatch: new(routing.FirstCome)})
		x, y, z := s.consumer(1, ConsumerSpec{}), s.consumer(1, ConsumerSpec{}), s.consumer(1, ConsumerSpec{})
		s.sendEach("a b c")
		z.answer(1, queue.Ack)
		x.answer(1, queue.Ack)
		y.answer(1, queue.Ack)
		s.sendEach("d e f")
		x.hears("a e")
		y.hears("b f")
		z.hears("c d")
	})
}

// Each rule must hold behind a head that nobody wants, too.
func TestPriorityAndTurnsAmongConsumers(t *testing.T) {
	for _, selective := range []bool{false, true} {
		withSite(t, func(s *site) {
			s.declare(routing.QueueSpec{})
			var spec ConsumerSpec
			if selective {
				spec = selecting("n = 1")
				s.send("unwanted")
			}
			low := s.consumer(0, spec)
			spec.Priority = 5
			x, y := s.consumer(2, spec), s.consumer(2, spec)
			s.sendEach("a b c d e", "n", 1)
			y.answer(1, queue.Ack)
			s.sendEach("f g", "n", 1)
			x.hears("a c")
			y.hears("b d f")
			low.hears("e g")
		})
	}
}

func TestSingleActiveConsumerFailsOverInOrder(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{SingleActive: new(true)})
		x, y, z := s.consumer(2, ConsumerSpec{}), s.consumer(0, ConsumerSpec{}), s.consumer(0, ConsumerSpec{})
		s.sendEach("a b c d")
		x.answer(1, queue.Ack)
		x.hears("a b c")
		y.hears("")
		x.client.Close()
		y.hears("b* c* d")
		y.Cancel("c")
		s.send("e")
		z.hears("e")
	})
}

func TestGroupsKeepTheirOrderWhileConsumersComeAndGo(t *testing.T) {
	type worker struct {
		*peer
		held []Event
	}
	withSite(t, func(s *site) {
		const groups, total = 7, 700
		s.declare(routing.QueueSpec{GroupBy: new("g")})
		random := rand.New(rand.NewPCG(1, 2))
		var workers []*worker
		var done [groups]int
		number := func(event Event) int { return must(strconv.Atoi(string(event.Message.Body))) }
		for sent, acked, steps := 0, 0, 0; acked < total; steps++ {
			if steps > 100*total {
				s.t.Fatalf("stuck after %d", acked)
			}
			at := random.IntN(max(len(workers), 1))
			switch roll := random.IntN(40); {
			case len(workers) == 0 || roll < 2 && len(workers) < 5:
				workers = append(workers, &worker{peer: s.consumer(1+random.IntN(5), ConsumerSpec{})})
			case roll == 2:
				workers[at].client.Close()
				workers = append(workers[:at], workers[at+1:]...)
			case roll == 3:
				workers[at].Cancel("c")
			case roll < 16 && sent < total:
				s.send(strconv.Itoa(sent), "g", sent%groups)
				sent++
			case len(workers[at].held) > 0:
				w := workers[at]
				n := number(w.held[0])
				equal(s.t, "next of its group", n/groups, done[n%groups])
				w.answer(w.held[0].Tag, queue.Ack)
				w.held, done[n%groups], acked = w.held[1:], done[n%groups]+1, acked+1
			}
			var owners [groups]*worker
			for _, w := range workers {
				w.held = append(w.held, w.events()...)
				for _, event := range w.held {
					if owner := owners[number(event)%groups]; owner != nil && owner != w {
						s.t.Fatalf("two consumers hold the group of %d", number(event))
					}
					owners[number(event)%groups] = w
				}
			}
		}
		equal(s.t, "groups remembered", s.client.vhost.Queues["q"].Status().Groups, 0)
	})
}

func TestMessageTakenOutOfTurnGoesBackToItsPlace(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.post(letter("a"), letter("b", "n", 1), letter("c", "n", 2), letter("d", "n", 1))
		x := s.consumer(0, selecting("n = 1"))
		x.hears("b d")
		x.Close()
		y := s.consumer(0, selecting("n > 0"))
		y.hears("b* c d*")
		y.Close()
		s.holds("q", "a b* c* d*")
	})
}

func TestSelectorFindsAMessageFarBack(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		letters := make([]Publication, 20_000)
		for i := range letters {
			letters[i] = letter(strconv.Itoa(i), "n", i)
		}
		s.post(letters...)
		x, y := s.consumer(0, selecting("n = 19999")), s.consumer(0, selecting("n = 5 OR n = 15000"))
		sleep(time.Millisecond)
		x.hears("19999")
		y.hears("5 15000")
		equal(s.t, "timer", s.client.vhost.Queues["q"].Status().Scheduled, false)
	})
}

func TestIdleSelectorDoesNotSuspendTheLengthLimit(t *testing.T) {
	for _, spec := range []routing.QueueSpec{{MaxLength: new(int64(3))}, {MaxBytes: new(int64(6))}} {
		withSite(t, func(s *site) {
			s.declare(spec)
			c := s.consumer(0, selecting("n = 1"))
			s.disk.hold()
			s.send("10")
			// Something always waits for the disk.
			for i := 11; i < 30; i++ {
				s.send(fmt.Sprint(i))
				s.disk.step()
			}
			equal(s.t, "ready", s.status("q").Ready, 4)
			s.disk.release()
			s.send("ok", "n", 1)
			c.hears("ok")
			s.holds("q", "27 28 29")
		})
	}
}

func TestGroupingAQueueCancelsItsSelectors(t *testing.T) {
	withSite(t, func(s *site) {
		s.adopt(routing.QueueSpec{Name: "q", Durable: true})
		x, y := s.consumer(0, selecting("n = 1")), s.consumer(0, ConsumerSpec{Priority: -1})
		s.adopt(routing.QueueSpec{Name: "q", Durable: true, GroupBy: new("g")})
		s.send("a", "g", 1)
		x.hears("cancelled")
		y.hears("a")
	})
}
