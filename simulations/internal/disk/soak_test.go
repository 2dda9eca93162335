package disk

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestSoakPowerCuts(t *testing.T) {
	const cutsEach = 50
	var cuts, recovering, confirmed atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d power cuts, %d of them during a start; %d messages confirmed", cuts.Load(), recovering.Load(), confirmed.Load())
	})
	for seed := range rounds(1, 10000/cutsEach) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			withChain(t, uint64(seed), func(c *chain) {
				for left := cutsEach; left > 0; left-- {
					victim := c.sites()[c.random.IntN(3)]
					// The cut falls inside a write or a sync, whoever makes it.
					for victim.disk.PowerCutAfter(1 + c.random.IntN(60)); victim.disk.Running(); {
						confirmed.Add(int64(c.work()))
					}
					cuts.Add(1)
					for victim.cutPower(); left > 1 && c.random.IntN(3) == 0; left-- {
						if victim.disk.PowerCutAfter(1 + c.random.IntN(8)); victim.tryBoot() && victim.disk.Running() {
							victim.disk.PowerCutAfter(0)
							break
						}
						victim.cutPower()
						cuts.Add(1)
						recovering.Add(1)
					}
					c.bootAll()
				}
				c.expectFlawless()
			})
		})
	}
}

// work is a little of everything, with backlogs that stay well within the disks.
func (c *chain) work() (confirmed int) {
	if behind := len(c.confirmed) - min(c.books[c.origin].settled, c.books[c.sink].settled); behind < 120 || c.origin.disk.Running() && c.backlog() == 0 && c.random.IntN(8) == 0 {
		confirmed = c.publish(1 + c.random.IntN(12))
	} else {
		time.Sleep(time.Second)
	}
	for _, s := range []*site{c.origin, c.sink} {
		if c.random.IntN(3) == 0 {
			c.consume(s, c.random.IntN(50))
		}
	}
	time.Sleep([]time.Duration{0, 5, 50, 300, 2500}[c.random.IntN(5)] * time.Millisecond)
	return confirmed
}

func TestSoakDamagedStores(t *testing.T) {
	var stores, lost, uncertain atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d damaged stores, %d of which reported lost changes; %d copies lost", stores.Load(), uncertain.Load(), lost.Load())
	})
	for seed := range rounds(15, 1000) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			withChain(t, uint64(seed), func(c *chain) {
				victim, harm := c.sites()[seed%3], Harms()[seed/3%len(Harms())]
				c.prepare(victim)
				hit, twice := c.damage(victim, harm)
				c.bootAll()
				c.publish(5)
				c.drain()
				if c.audit(victim, hit, twice); victim.reports("store-incomplete") {
					uncertain.Add(1)
				}
				stores.Add(1)
				lost.Add(int64(len(c.missing(c.origin)) + len(c.missing(c.sink))))

				// The damage is dealt with once: another start loses and repeats nothing more.
				time.Sleep(3 * time.Second)
				victim.cutPower()
				c.bootAll()
				c.drain()
				c.audit(victim, hit, twice)
			})
		})
	}
}

// prepare leaves messages that were consumed, and others that wait at the victim.
func (c *chain) prepare(victim *site) {
	c.publish(10 + c.random.IntN(40))
	c.settle()
	c.consume(c.origin, c.random.IntN(30))
	c.consume(c.sink, c.random.IntN(30))
	if next := map[*site]*site{c.origin: c.relay, c.relay: c.sink}[victim]; next != nil {
		next.cutPower()
	}
	c.publish(10 + c.random.IntN(70))
	time.Sleep(4 * time.Second)
}

// damage returns the messages whose bytes were hit, and whether a segment's copy was harmed too.
func (c *chain) damage(victim *site, harm Harm) (hit []int, twice bool) {
	how := []string{"running", "stopped", "powered off"}[c.random.IntN(3)]
	if how == "stopped" {
		must(c.t, victim.Close())
	}
	if how != "running" {
		victim.cutPower()
	}
	segments := victim.disk.Files(".log")
	at := c.random.IntN(len(segments))
	before, from, to := victim.disk.Damage(segments[at], harm)
	// A message's envelope comes just before its bytes, and a tag may be cut in two.
	hit = idsIn(before[max(from-20, 0):min(to+100, len(before))])
	c.t.Logf("%v at %d to %d of segment %d of %d, %s", harm, from, to, at+1, len(segments), how)
	if c.random.IntN(2) == 0 {
		victim.disk.DamageIndex(Harms()[c.random.IntN(len(Harms()))])
		c.t.Log("and the index")
	}
	// Were the very end of the log cut off in every file, nothing could show that it had been there.
	if twice = c.random.IntN(4) == 0 && (at < len(segments)-1 || harm == ZeroFile); twice {
		victim.disk.Damage(strings.TrimSuffix(segments[at], ".log")+".copy", ZeroFile)
		c.t.Log("and the segment's copy")
	}
	return hit, twice
}

// audit compares the clients' books with the counts in the sites' status.
func (c *chain) audit(victim *site, hit []int, twice bool) {
	near, far := c.missing(c.origin), c.missing(c.sink)
	repeated := slices.Concat(c.books[c.origin].repeated, c.books[c.sink].repeated)
	origin, sink := c.origin.Status(), c.sink.Status()
	var told, heard, otherwise int64
	for _, arrivals := range sink.Arrivals {
		heard, otherwise = heard+arrivals.Damaged, otherwise+arrivals.Dropped
		if !twice {
			otherwise += arrivals.Lost
		}
	}
	for _, backlog := range origin.Backlogs {
		for _, lane := range backlog.Lanes {
			told, otherwise = told+lane.Damaged, otherwise+lane.Dropped
		}
	}
	if victim != c.origin && len(near) > 0 || victim == c.relay && len(far)+len(repeated) > 0 || otherwise > 0 {
		c.t.Fatalf("missing %v and %v, repeated %v, and %d put down to other causes", near, far, repeated, otherwise)
	}
	if len(near)+len(far) > 0 && !victim.reports("store-damaged") || heard > 0 && !c.sink.reports("messages-damaged") {
		c.t.Fatalf("missing %v and %v, but the problems are %+v and %+v", near, far, victim.Status().Problems, sink.Problems)
	}
	if twice && victim.reports("store-incomplete") {
		return // it has said that it cannot count, and that repeats are possible
	}
	for _, id := range slices.Concat(near, far) {
		if !slices.Contains(hit, id) {
			c.t.Errorf("message %d is missing, though only %v were hit", id, hit)
		}
	}
	if int64(len(near)) != origin.Damaged.Queued || int64(len(far)) != heard+sink.Damaged.Queued || told != heard || len(repeated) > 0 {
		c.t.Fatalf("missing %v and %v, repeated %v; the queues count %d and %d, and the lane's ends %d and %d",
			near, far, repeated, origin.Damaged.Queued, sink.Damaged.Queued, told, heard)
	}
}

func TestSoakFailingSyncs(t *testing.T) {
	for seed := range rounds(1, 30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			withChain(t, uint64(seed), func(c *chain) {
				for round := range 9 {
					victim := c.sites()[round%3]
					c.work()
					victim.disk.FailSyncs(true)
					time.AfterFunc(time.Duration(c.random.IntN(20000))*time.Millisecond, func() { victim.disk.FailSyncs(false) })
					if count := 1 + c.random.IntN(60); c.publish(count) != count {
						c.t.Fatalf("work did not resume: %+v", c.origin.Status().Problems)
					}
					c.consume(c.origin, 50)
					c.settle()
					c.consume(c.sink, 50)
					// Had anything been confirmed on the strength of a second fsync, it would go now.
					time.Sleep(20 * time.Second)
					victim.cutPower()
					c.bootAll()
				}
				c.expectFlawless()
			})
		})
	}
}

func TestConsumersDrainADiskThatCannotBeWritten(t *testing.T) {
	for name, fault := range map[string]func(*Disk, bool){"crowded": (*Disk).Crowd, "filled": (*Disk).Fill, "failing": (*Disk).FailSyncs, "failing at a start": (*Disk).FailSyncs} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withChain(t, 1, func(c *chain) {
				const count = 300
				s := c.origin
				c.exchange = "" // so that the log holds no garbage, which would free space too
				c.publish(count)
				time.Sleep(5 * time.Second)
				fault(s.disk, true)
				publisher, socket := s.connect()
				defer socket.Close()
				blocked := publisher.NotifyBlocked(make(chan amqp.Blocking, 16))
				channel, err := publisher.Channel()
				must(c.t, err)
				must(c.t, channel.Confirm(false))
				var last *amqp.DeferredConfirmation
				for range 3 {
					last, err = channel.PublishWithDeferredConfirm("", "nowhere", false, false, amqp.Publishing{})
					must(c.t, err)
					_, err = channel.PublishWithDeferredConfirm("", "copies", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent})
					must(c.t, err)
					time.Sleep(2 * time.Second)
				}
				if len(blocked) == 0 || !strings.HasPrefix((<-blocked).Reason, "the disk is") || last.Acked() || !s.reports("disk-full") && !s.reports("disk-failing") {
					c.t.Fatalf("the publisher was not blocked and told; problems %+v", s.Status().Problems)
				}
				if name == "filled" || name == "failing at a start" { // nor must a restart need any space, or an fsync
					s.cutPower()
					s.boot()
					last = nil
				}
				taken := 0
				s.session(func(channel *amqp.Channel) {
					must(c.t, channel.QueueBind("copies", "", "out", false, nil))
					deliveries, err := channel.Consume("copies", "", false, false, false, false, nil)
					must(c.t, err)
					for delivery := range deliveries {
						if must(c.t, delivery.Ack(false)); c.identify(delivery.Body) == count-1 {
							taken = count
							break
						}
					}
					must(c.t, channel.Close())
				})
				// With the ballast's room for the acknowledgements, draining alone frees the disk.
				if name != "crowded" {
					fault(s.disk, false)
				}
				if time.Sleep(20 * time.Second); taken != count || last != nil && !last.Acked() || s.reports("disk-full") || s.reports("disk-failing") {
					c.t.Fatalf("drained %d, and work has not resumed: %+v", taken, s.Status().Problems)
				}
			})
		})
	}
}
