package disk

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// producer numbers its messages from 1, and marks each so that a resend can be told.
type producer struct {
	queue         string
	mark          func(*amqp.Publishing, int)
	transactional bool

	offered, confirmed int
}

func newProducers() []*producer {
	bySequence := func(m *amqp.Publishing, n int) {
		m.Headers = amqp.Table{"x-ferry-producer": "p", "x-ferry-sequence": n}
	}
	byHeader := func(m *amqp.Publishing, n int) { m.Headers = amqp.Table{"x-ferry-dedupe-id": strconv.Itoa(n)} }
	return []*producer{
		{queue: "jobs", mark: bySequence},
		{queue: "by-header", mark: byHeader, transactional: true},
		{queue: "by-message-id", mark: func(m *amqp.Publishing, n int) { m.MessageId = strconv.Itoa(n) }},
	}
}

func numbered(n int) amqp.Publishing {
	return amqp.Publishing{DeliveryMode: amqp.Persistent, Body: message(uint64(n))}
}

// send repeats all that is in doubt and a few more, then goes on to number last, in bursts.
func (p *producer) send(channel *amqp.Channel, last int) (err error) {
	const burst = 4
	if p.transactional {
		err = channel.Tx()
	} else {
		err = channel.Confirm(false)
	}
	for n := max(p.confirmed-burst, 0); err == nil && n < last; {
		var confirmation *amqp.DeferredConfirmation
		for end := min(n+burst, last); err == nil && n < end; {
			n++
			publishing := numbered(n)
			p.mark(&publishing, n)
			p.offered = max(p.offered, n)
			confirmation, err = channel.PublishWithDeferredConfirm("", p.queue, false, false, publishing)
		}
		if err == nil && p.transactional {
			err = channel.TxCommit()
		} else if err == nil && !confirmation.Wait() {
			err = errors.New("not confirmed")
		}
		if err == nil {
			p.confirmed = max(p.confirmed, n)
		}
	}
	return err
}

// worker takes jobs in pairs. One transaction acknowledges the first, rejects the second, and
// publishes the first to a queue and the second to an exchange that also leads to the far site.
type worker struct{ committed int }

func (w *worker) work(channel *amqp.Channel, pairs int) error {
	if err := errors.Join(channel.Qos(2, 0, false), channel.Tx()); err != nil {
		return err
	}
	jobs, err := channel.Consume("jobs", "", false, false, false, false, nil)
	for err == nil && w.committed < pairs {
		first := <-jobs
		second, open := <-jobs
		if !open {
			return amqp.ErrClosed
		}
		publish := func(exchange, key string, body []byte) error {
			return channel.Publish(exchange, key, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
		}
		if w.committed%3 == 0 {
			err = errors.Join(publish("out", "", []byte("rolled back")), first.Reject(false), channel.TxRollback())
		}
		err = errors.Join(err, publish("", "done", first.Body), first.Ack(false), publish("out", "", second.Body), second.Reject(false), channel.TxCommit())
		if err == nil {
			w.committed++
		}
	}
	return err
}

// checkRecovery compares what a power cut left with what the clients had been told.
func checkRecovery(s *site, producers []*producer, w *worker) {
	depths, sent := s.depths(), 0
	for _, backlog := range s.Status().Backlogs {
		for _, lane := range backlog.Lanes {
			sent += int(lane.Accepted)
		}
	}
	done := depths["done"]
	if depths["dead"] != done || depths["copies"] != done || sent != done || done < w.committed || done > w.committed+1 {
		s.t.Fatalf("after %d commits the queues hold %v, and %d were sent on", w.committed, depths, sent)
	}
	w.committed = done
	depths["jobs"] += 2 * done
	for _, p := range producers {
		if stored := depths[p.queue]; stored < p.confirmed || stored > p.offered {
			s.t.Fatalf("%s has had %d of %d offered and %d confirmed", p.queue, stored, p.offered, p.confirmed)
		}
	}
	answer, _, err := s.open().Get("amq.producer.p", true)
	must(s.t, err)
	if highest, _ := strconv.Atoi(string(answer.Body)); highest != depths["jobs"] {
		s.t.Fatalf("the highest sequence is %q, and %d jobs were stored", answer.Body, depths["jobs"])
	}
}

// expect checks that a queue holds exactly the messages first, first+step and so on up to last.
func (s *site) expect(queue string, first, step, last int) {
	channel := s.open()
	for n := first; n <= last+step; n += step {
		got, found, err := channel.Get(queue, true)
		must(s.t, err)
		if found != (n <= last) || found && !bytes.Equal(got.Body, numbered(n).Body) {
			s.t.Fatalf("in the place of message %d of %d, %s has %.20q (found: %t)", n, last, queue, got.Body, found)
		}
	}
}

func TestRandomPowerCutsLeaveTransactionsWholeAndResendsSingle(t *testing.T) {
	const cuts, perLife = 8, 40
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			withSites(t, seed, "", func(near, far *site) {
				random, producers, w := rand.New(rand.NewPCG(seed, 0)), newProducers(), &worker{}
				// live runs the clients until they are done, or the power goes after so many writes and syncs.
				live := func(last, operations int) error {
					near.boot()
					checkRecovery(near, producers, w)
					channels := []*amqp.Channel{near.open(), near.open(), near.open(), near.open()}
					near.disk.PowerCutAfter(operations)
					var clients sync.WaitGroup
					failures := make([]error, len(channels))
					for i, p := range producers {
						clients.Go(func() { failures[i] = p.send(channels[i], last) })
					}
					failures[len(producers)] = w.work(channels[len(producers)], last/2)
					clients.Wait()
					return errors.Join(failures...)
				}
				far.boot()
				for cut := range cuts {
					if live((cut+1)*perLife, 1+random.IntN(perLife)) == nil {
						near.t.Fatal("the clients finished before the power was cut")
					}
					near.cutPower()
				}
				const last = cuts * perLife
				must(near.t, live(last, 0))
				time.Sleep(time.Minute) // for the link

				near.expect("jobs", 1, 1, 0)
				near.expect("by-header", 1, 1, last)
				near.expect("by-message-id", 1, 1, last)
				near.expect("done", 1, 2, last)
				near.expect("dead", 2, 2, last)
				near.expect("copies", 2, 2, last)
				far.expect("copies", 2, 2, last)
			})
		})
	}
}
