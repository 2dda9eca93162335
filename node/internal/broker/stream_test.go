package broker

import (
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

func (s *site) reader(start queue.Start) *peer { return s.consumer(100, ConsumerSpec{Start: &start}) }

func from(offset int64) queue.Start { return queue.Start{Offset: &offset} }

func TestEveryWayToStartReadingAStream(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Type: new(routing.Stream)})
		began, early := time.Now(), s.reader(queue.Start{Last: true})
		for _, body := range []string{"a", "b", "c", "d"} {
			s.send(body, "persistent", false)
			sleep(time.Minute)
		}
		early.hears("a b c d")
		s.crash()
		readers := map[*peer]string{
			s.reader(from(0)): "a b c d e", s.reader(from(2)): "c d e", s.reader(from(99)): "e",
			s.reader(queue.Start{}): "e", s.reader(queue.Start{Last: true}): "d e",
			s.reader(queue.Start{Time: new(began.Add(-time.Hour))}):  "a b c d e",
			s.reader(queue.Start{Time: new(began.Add(time.Minute))}): "b c d e",
			s.reader(queue.Start{Time: new(began.Add(time.Hour))}):   "e",
		}
		s.send("e")
		for reader, want := range readers {
			events := reader.hears(want)
			equal(s.t, "offset", header(events[len(events)-1], "x-stream-offset"), any(int64(4)))
		}
	})
}

func TestStreamReadersShareOneOrderAndRemoveNothing(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Type: new(routing.Stream)})
		fast, slow := s.reader(from(0)), s.consumer(1, ConsumerSpec{})
		picky := s.consumer(9, selecting("n = 1"))
		s.send("d", message.HeaderDelay, 10, "n", 1)
		s.send("a")
		s.arrive(letter("b", "n", 1), 0)
		s.send("c", "priority", 9)
		sleep(time.Second)
		fast.hears("a b c d")
		picky.hears("b d")
		for i, body := range []string{"a", "b", "c", "d"} {
			slow.hears(body)
			slow.answer(0, queue.Verdict(i%3))
		}
		s.reader(from(0)).hears("a b c d")
	})
}

func TestOffsetsGoOnAfterAStreamHasAgedOut(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Type: new(routing.Stream), MaxAge: new(time.Hour)})
		s.sendEach("a b")
		sleep(30 * time.Minute)
		s.send("c")
		s.restart()
		sleep(31 * time.Minute)
		s.reader(from(0)).hears("c")
		sleep(30 * time.Minute)
		equal(s.t, "status", s.status("q"), vhosts.QueueStatus{Vhost: "/", Name: "q", Consumers: 1, Expired: 3})
		s.crash()
		s.restart()
		reader := s.reader(queue.Start{Time: new(time.Time{})})
		s.send("d")
		equal(s.t, "offset", header(reader.hears("d")[0], "x-stream-offset"), any(int64(3)))
	})
}

func TestStreamKeepsItsNewestBytesAndRefusesNothing(t *testing.T) {
	withSite(t, func(s *site) {
		s.adopt(routing.QueueSpec{Name: "q", Durable: true, Type: new(routing.Stream), MaxBytes: new(int64(250)), Overflow: new(routing.RejectNew)})
		a, b, c, large := strings.Repeat("a", 100), strings.Repeat("b", 100), strings.Repeat("c", 100), strings.Repeat("d", 300)
		s.post(letter(a), letter(b), letter(c))
		s.reader(from(0)).hears(b + " " + c)
		s.send(large)
		s.reader(from(0)).hears(large)
		equal(s.t, "overflowed", s.status("q").Overflowed, 3)
	})
}

func TestQueueChangesItsTypeOnlyWhenIdle(t *testing.T) {
	withSite(t, func(s *site) {
		classic, stream := routing.QueueSpec{Name: "q", Durable: true}, routing.QueueSpec{Name: "q", Durable: true, Type: new(routing.Stream)}
		s.adopt(classic)
		s.send("a")
		s.adopt(stream)
		s.holds("q", "a")
		s.adopt(stream)
		s.sendEach("b c")
		s.adopt(classic)
		s.restart()
		s.reader(queue.Start{Time: new(time.Time{})}).hears("b c")
	})
}
