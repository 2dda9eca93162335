package disk

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A disk of this size has segments of 512 KiB and a reserve of three, and takes messages of up to 4.5 MiB.
const (
	smallDiskBytes = 16 << 20
	fillerBytes    = 20_000
	largeBytes     = 3 << 20
)

const threeInARow = `
network = "test"
site.relay.address = "127.0.0.1:1"
site.a = {}
site.b = {}
exchange = [{ name = "to-a", type = "fanout" }, { name = "to-b", type = "fanout" }, { name = "to-relay", type = "fanout" }]
federation = [
  { exchange = "to-b", from = "a", to = "b" },
  { exchange = "to-relay", from = "a", to = "relay" },
  { exchange = "to-a", from = "relay", to = "a" },
]
shovel = [{ name = "onward", from = { site = "a", queue = "outgoing" }, to = { site = "b", queue = "in" } }]
queue = [
  { name = "jobs", dead_letter = "", dead_letter_key = "dead" },
  { name = "dead" },
  { name = "other" },
  { name = "outgoing", at = "a" },
  { name = "in", at = "a", bind = [{ exchange = "to-a" }] },
  { name = "in", at = "b", bind = [{ exchange = "to-b" }] },
  { name = "in", at = "relay", bind = [{ exchange = "to-relay" }] },
]`

// withSmallDisks fails the test if any disk ever comes close to having no free byte.
func withSmallDisks(t *testing.T, settings string, test func(a, relay, b *site)) {
	t.Parallel()
	withNetwork(t, 1, threeInARow, settings, smallDiskBytes, func(sites map[string]*site) {
		test(sites["a"], sites["relay"], sites["b"])
		for name, s := range sites {
			if peak := s.disk.PeakBytes(); peak > smallDiskBytes-16<<10 {
				s.t.Errorf("%s used up its reserve: %d of %d bytes", name, peak, smallDiskBytes)
			}
		}
	})
}

// sender publishes with confirms, on a connection of its own.
type sender struct {
	*amqp.Channel
	site *site
}

func (s *site) sender() sender {
	channel := s.open()
	must(s.t, channel.Confirm(false))
	return sender{channel, s}
}

func (p sender) offer(exchange, key string, message amqp.Publishing) *amqp.DeferredConfirmation {
	message.DeliveryMode = amqp.Persistent
	confirmation, err := p.PublishWithDeferredConfirm(exchange, key, false, false, message)
	must(p.site.t, err)
	return confirmation
}

func confirmedWithin(confirmation *amqp.DeferredConfirmation, patience time.Duration) bool {
	select {
	case <-confirmation.Done():
		return confirmation.Acked()
	case <-time.After(patience):
		return false
	}
}

func (p sender) send(exchange, key string, bytes int) bool {
	return confirmedWithin(p.offer(exchange, key, amqp.Publishing{Body: make([]byte, bytes)}), 10*time.Second)
}

// fill publishes numbered messages to some keys in turn, until the disk is full or each has had the most. It counts them by key.
func (s *site) fill(exchange, expiration string, most int, keys ...string) map[string]int {
	p, counts := s.sender(), map[string]int{}
	for i := 0; i < most*len(keys) && !s.reports("disk-full"); i++ {
		key := keys[i%len(keys)]
		message := amqp.Publishing{MessageId: strconv.Itoa(counts[key]), Body: make([]byte, fillerBytes)}
		if key == keys[0] {
			message.Expiration = expiration
		}
		if !confirmedWithin(p.offer(exchange, key, message), time.Minute) {
			s.t.Fatal("blocked before the disk was reported full")
		}
		counts[key]++
	}
	return counts
}

// take settles a queue's messages until none has come for a while, and gives their ids.
func (s *site) take(queue string, settle func(*amqp.Channel, amqp.Delivery) error) (ids []string) {
	channel := s.open()
	defer channel.Close()
	must(s.t, channel.Qos(10, 0, false))
	deliveries, err := channel.Consume(queue, "", false, false, false, false, nil)
	must(s.t, err)
	for {
		select {
		case delivery := <-deliveries:
			ids = append(ids, delivery.MessageId)
			must(s.t, settle(channel, delivery))
		case <-time.After(30 * time.Second):
			return ids
		}
	}
}

func acknowledge(_ *amqp.Channel, d amqp.Delivery) error { return d.Ack(false) }
func reject(_ *amqp.Channel, d amqp.Delivery) error      { return d.Reject(false) }

func rejectInTransaction(channel *amqp.Channel, d amqp.Delivery) error {
	if err := channel.Tx(); err != nil {
		return err
	}
	if err := d.Reject(false); err != nil {
		return err
	}
	return channel.TxCommit()
}

func (s *site) expectDrained(queue string, count int) {
	s.t.Helper()
	ids := s.take(queue, acknowledge)
	if len(ids) != count {
		s.t.Fatalf("%s gave %d messages, want %d", queue, len(ids), count)
	}
	for i, id := range ids {
		if id != "" && id != strconv.Itoa(i) {
			s.t.Fatalf("message %d of %s is number %s", i, queue, id)
		}
	}
}

func (s *site) expectRoom() {
	s.t.Helper()
	if !s.sender().send("", "other", 100) || s.reports("disk-full") {
		s.t.Fatal("the disk is still full")
	}
}

func TestDeadLettersWaitForRoomOnAFullDisk(t *testing.T) {
	for name, settle := range map[string]func(*amqp.Channel, amqp.Delivery) error{"rejected": reject, "committed": rejectInTransaction, "expired": nil} {
		t.Run(name, func(t *testing.T) {
			withSmallDisks(t, "", func(a, _, _ *site) {
				a.boot()
				if settle == nil {
					counts := a.fill("", "60000", 1000, "jobs", "other")
					time.Sleep(2 * time.Minute)
					a.expectDrained("dead", counts["jobs"])
					a.expectRoom()
					return
				}
				counts := a.fill("", "", 1000, "jobs", "other")
				if rejected := a.take("jobs", settle); len(rejected) != counts["jobs"] {
					a.t.Fatalf("only %d of %d could be rejected", len(rejected), counts["jobs"])
				}
				a.cutPower()
				a.boot()
				// The other queue keeps half of every segment, so only compaction can free the rest.
				a.expectDrained("dead", counts["jobs"])
				a.expectDrained("jobs", 0)
				a.expectRoom()
			})
		})
	}
}

func TestDeadLettersThatWaitAreAProblem(t *testing.T) {
	withSites(t, 1, "", func(near, _ *site) {
		near.boot()
		near.fill("", "5000", 3, "jobs")
		near.disk.Fill(true)
		time.Sleep(time.Minute)
		waited := near.reports("dead-letters-waiting")
		near.disk.Fill(false)
		if near.expectDrained("dead", 3); !waited || near.reports("dead-letters-waiting") {
			near.t.Fatalf("reported while they waited: %v; it should be only then", waited)
		}
	})
}

func TestALargeMessageWaitsForRoomAndHoldsUpNobody(t *testing.T) {
	// It also takes all the memory, which must not stop the consumers that would make room for it.
	withSmallDisks(t, "[[limit]]\nmemory = '1MiB'", func(a, _, _ *site) {
		a.boot()
		a.fill("", "", 550, "other")
		large := a.sender().offer("", "jobs", amqp.Publishing{Body: make([]byte, largeBytes)})
		if confirmedWithin(large, time.Minute) {
			a.t.Fatal("a message was let in that leaves no room to move it")
		}
		if !a.sender().send("", "other", 100) {
			a.t.Fatal("a small message waits behind it")
		}
		a.expectDrained("other", 551)
		if !confirmedWithin(large, time.Minute) {
			a.t.Fatal("it still waits on an empty disk")
		}

		// It now pins the oldest segment, and later ones must be freed all the same.
		counts := a.fill("", "", 1000, "other")
		a.take("jobs", reject)
		a.expectDrained("other", counts["other"])
		a.expectRoom()
		a.expectDrained("dead", 1)
	})
}

func TestWhatTheDiskCouldNeverHoldIsRefused(t *testing.T) {
	withSmallDisks(t, "", func(a, _, _ *site) {
		a.boot()
		for want, send := range map[string]func(*amqp.Channel) error{
			"larger than max size": func(channel *amqp.Channel) error {
				return channel.Publish("", "other", false, false, amqp.Publishing{Body: make([]byte, smallDiskBytes/2)})
			},
			"too many for this node's disk": func(channel *amqp.Channel) error {
				must(a.t, channel.Tx())
				for range 16 {
					must(a.t, channel.Publish("", "other", false, false, amqp.Publishing{Body: make([]byte, 1<<20)}))
				}
				return channel.TxCommit()
			},
		} {
			channel := a.open()
			closed := channel.NotifyClose(make(chan *amqp.Error, 1))
			_ = send(channel) // the reason comes with the close
			if reason := fmt.Sprint(<-closed); !strings.Contains(reason, want) {
				a.t.Errorf("got %s, want %q", reason, want)
			}
		}
		a.expectRoom()
	})
}

func TestALargeCommitWaitsForRoom(t *testing.T) {
	withSmallDisks(t, "", func(a, _, _ *site) {
		a.boot()
		a.fill("", "", 550, "other")
		channel, committed := a.open(), make(chan error, 1)
		must(a.t, channel.Tx())
		for range 400 {
			must(a.t, channel.Publish("", "jobs", false, false, amqp.Publishing{Body: make([]byte, fillerBytes)}))
		}
		go func() { committed <- channel.TxCommit() }()
		time.Sleep(time.Minute)
		a.expectDrained("other", 550)
		must(a.t, <-committed)
		a.expectDrained("jobs", 400)
	})
}

func TestALargeMessageFromALinkWaitsForRoom(t *testing.T) {
	for _, c := range []struct{ name, exchange, key string }{{"destination", "to-b", ""}, {"relay", "to-b", ""}, {"shovel", "", "outgoing"}} {
		t.Run(c.name, func(t *testing.T) {
			withSmallDisks(t, "", func(a, relay, b *site) {
				a.boot()
				relay.boot()
				b.boot()
				full := b
				if c.name == "relay" {
					full = relay
				}
				full.fill("", "", 640, "other")
				if !a.sender().send(c.exchange, c.key, largeBytes) {
					a.t.Fatal("the origin did not take it")
				}
				time.Sleep(time.Minute)
				if b.depths()["in"] != 0 {
					a.t.Fatal("it was let in with no room")
				}
				// No part of it was let in either, so small messages still fit. The status tells of its wait.
				if problems := fmt.Sprint(full.Status().Problems); !full.sender().send("", "other", 100) || !strings.Contains(problems, "too full for some messages") {
					a.t.Fatalf("the disk is full, or the wait is hidden: %s", problems)
				}
				full.expectDrained("other", 641)
				b.expectDrained("in", 1)
			})
		})
	}
}

func TestSitesThatAreFullOfBacklogForEachOtherDrain(t *testing.T) {
	withSmallDisks(t, "", func(a, relay, _ *site) {
		a.boot()
		fromA := a.fill("to-relay", "", 1000, "")[""]
		a.cutPower()
		relay.boot()
		fromRelay := relay.fill("to-a", "", 1000, "")[""]
		a.boot()
		atA := make(chan int)
		go func() { atA <- len(a.take("in", acknowledge)) }()
		if atRelay, atA := len(relay.take("in", acknowledge)), <-atA; atRelay != fromA || atA != fromRelay {
			a.t.Fatalf("%d of %d and %d of %d arrived", atRelay, fromA, atA, fromRelay)
		}
	})
}

func TestAJobThatCutsThePowerMeetsItsDeliveryLimit(t *testing.T) {
	const limit = 3
	withSites(t, 1, "", func(near, _ *site) {
		near.boot()
		_, err := near.open().QueueDeclare("limited", true, false, false, false,
			amqp.Table{"x-delivery-limit": limit, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
		must(near.t, err)
		near.sender().send("", "limited", 10)
		// The count of its first delivery may be lost with the power, and no other.
		for deliveries := 0; near.depths()["dead"] == 0; deliveries++ {
			if _, found, err := near.open().Get("limited", false); !found || err != nil || deliveries > limit+1 {
				near.t.Fatalf("delivery %d: found %v, error %v", deliveries+1, found, err)
			}
			near.cutPower()
			near.boot()
		}
	})
}

func TestAWorkerThatCommitsItsRepliesDrainsAFullDisk(t *testing.T) {
	withSmallDisks(t, "", func(a, _, _ *site) {
		a.boot()
		requests := a.fill("", "", 1000, "jobs")["jobs"]
		a.take("jobs", func(channel *amqp.Channel, d amqp.Delivery) error {
			reply := amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: d.MessageId, Body: []byte("done")}
			return errors.Join(channel.Tx(), channel.Publish("", "other", false, false, reply), d.Ack(false), channel.TxCommit())
		})
		a.expectDrained("other", requests)
	})
}
