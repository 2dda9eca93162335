package broker

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

// The model keeps every message in one slice, and searches it for everything.
// Its clock stops only between the moments at which messages fall due or expire.
const (
	modelDelay = 2250 * time.Millisecond
	modelTTL   = 20500 * time.Millisecond
)

type modelMessage struct {
	id, colour, priority int
	persistent, seen     bool
	due, deadline        time.Time
	returns              int64
	holder               *modelConsumer
	tag                  uint64
}

type modelConsumer struct {
	*peer
	prefetch, priority int
	colours            int // a bit for each that it takes; none if it only gets
}

type model struct {
	*site
	random    *rand.Rand
	spec      routing.QueueSpec
	queued    []*modelMessage // in order of arrival, held ones too
	delayed   []*modelMessage
	consumers []*modelConsumer
	lastID    int
	counts    queue.Counts
	refilled  bool // a requeue must fit the limits before anything is offered
	restarted int  // messages up to this id may be flagged as redelivered without cause
}

func TestQueueAgreesWithANaiveModel(t *testing.T) {
	seeds := uint64(48)
	if testing.Short() {
		seeds = 4
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			withSite(t, func(s *site) {
				m := &model{site: s, random: rand.New(rand.NewPCG(seed, 0))}
				switch seed % 4 {
				case 0, 1:
					m.spec.MaxPriority = new(int64(2))
				case 2:
					m.spec.MaxLength = new(int64(12))
				case 3:
					m.spec.MaxBytes = new(int64(30))
				}
				if seed%3 == 0 {
					m.spec.MessageTTL = new(modelTTL)
				}
				if seed%5 < 2 {
					m.spec.DeliveryLimit = new(int64(2))
				}
				m.spec.Dispatch = new([]string{routing.RoundRobin, routing.Random, routing.FirstCome}[seed/4%3])
				s.declare(m.spec)
				for range 1000 {
					m.step()
					m.check()
				}
			})
		})
	}
}

func (m *model) step() {
	roll := m.random.IntN(100)
	if len(m.consumers) == 0 || roll < 5 && len(m.consumers) < 5 {
		m.join()
		return
	}
	c := m.consumers[m.random.IntN(len(m.consumers))]
	switch held := m.heldBy(c); {
	case roll < 45:
		m.publish()
	case roll < 80 && len(held) > 0:
		message, verdict := held[m.random.IntN(len(held))], queue.Verdict(m.random.IntN(3))
		c.answer(message.tag, verdict)
		m.settle(message, verdict)
	case roll < 80:
	case roll < 85:
		if c.colours == 0 {
			equal(m.t, "found", must(c.Get("q", false)), m.first(-1) != nil)
		}
	case roll < 89:
		c.Close()
		m.consumers = slices.DeleteFunc(m.consumers, func(other *modelConsumer) bool { return other == c })
		for _, message := range held {
			m.settle(message, queue.Requeue)
		}
	case roll < 90:
		ready := m.ready()
		equal(m.t, "purged", must(m.client.PurgeQueue("q")), len(ready)+len(m.delayed))
		m.remove(ready...)
		m.delayed = nil
	case roll < 91:
		m.reopen()
	default:
		sleep(400 * time.Millisecond)
		m.check()
		sleep(600 * time.Millisecond)
	}
}

func (m *model) join() {
	// All sessions share one client, so that their events have one order.
	c := &modelConsumer{
		peer:     &peer{m.client.NewChannel(0), m.t},
		prefetch: 1 + m.random.IntN(4), priority: m.random.IntN(2), colours: m.random.IntN(8),
	}
	if m.consumers = append(m.consumers, c); c.colours == 0 {
		return
	}
	var spec ConsumerSpec
	if c.colours == 7 {
		c.colours = -1
	} else {
		text := "colour = 0"
		for colour := 1; colour <= 4; colour *= 2 {
			text += fmt.Sprint(" OR colour = ", c.colours&colour)
		}
		spec = selecting(text)
	}
	spec.Queue, spec.Tag, spec.Priority = "q", "c", int64(c.priority)
	c.SetPrefetch(c.prefetch, false)
	m.ok(c.Consume(spec))
}

func (m *model) publish() {
	m.lastID++
	msg := &modelMessage{id: m.lastID, colour: 1 << m.random.IntN(4), persistent: m.random.IntN(4) > 0}
	priority := m.random.IntN(4)
	msg.priority = min(priority, int(routing.ValueOf(m.spec.MaxPriority)))
	pairs := []any{"colour", msg.colour, "priority", priority, "persistent", msg.persistent}
	if m.random.IntN(8) == 0 {
		pairs = append(pairs, message.HeaderDelay, modelDelay.Milliseconds())
		msg.due = time.Now().Add(modelDelay)
		m.delayed = append(m.delayed, msg)
	} else {
		msg.deadline = time.Now().Add(modelTTL)
		m.queued = append(m.queued, msg)
	}
	m.send(strconv.Itoa(msg.id), pairs...)
}

func (m *model) settle(message *modelMessage, verdict queue.Verdict) {
	message.holder = nil
	message.returns++
	if verdict == queue.Requeue && (m.spec.DeliveryLimit == nil || message.returns <= *m.spec.DeliveryLimit) {
		m.refilled = true
		return
	}
	if m.remove(message); verdict != queue.Ack {
		m.counts.Discarded++
	}
}

func (m *model) reopen() {
	crashed := m.random.IntN(2) == 0
	if crashed {
		m.crash()
	} else {
		m.restart()
	}
	transient := func(message *modelMessage) bool { return !message.persistent }
	m.queued, m.delayed = slices.DeleteFunc(m.queued, transient), slices.DeleteFunc(m.delayed, transient)
	for _, message := range slices.Clone(m.queued) {
		if crashed && message.holder != nil {
			m.settle(message, queue.Requeue)
		}
		message.holder = nil
	}
	m.consumers, m.restarted = nil, m.lastID
}

func (m *model) remove(messages ...*modelMessage) {
	m.queued = slices.DeleteFunc(m.queued, func(message *modelMessage) bool { return slices.Contains(messages, message) })
}

func (m *model) heldBy(c *modelConsumer) []*modelMessage {
	return slices.DeleteFunc(slices.Clone(m.queued), func(message *modelMessage) bool { return message.holder != c })
}

func (m *model) ready() []*modelMessage {
	ready := m.heldBy(nil)
	slices.SortStableFunc(ready, func(a, b *modelMessage) int { return cmp.Compare(b.priority, a.priority) })
	return ready
}

func (m *model) first(colours int) *modelMessage {
	for _, message := range m.ready() {
		if message.colour&colours != 0 {
			return message
		}
	}
	return nil
}

// owed is the message that a consumer should get next, if it has room.
func (m *model) owed(c *modelConsumer) *modelMessage {
	if len(m.heldBy(c)) >= c.prefetch {
		return nil
	}
	return m.first(c.colours)
}

func (m *model) overLimit() bool {
	var bytes int64
	for _, message := range m.ready() {
		bytes += int64(len(strconv.Itoa(message.id)))
	}
	return m.spec.MaxLength != nil && int64(len(m.ready())) > *m.spec.MaxLength || m.spec.MaxBytes != nil && bytes > *m.spec.MaxBytes
}

func (m *model) dropSurplus() {
	for ; m.overLimit(); m.counts.Overflowed++ {
		m.remove(slices.MinFunc(m.ready(), func(a, b *modelMessage) int { return cmp.Compare(a.priority, b.priority) }))
	}
}

func (m *model) check() {
	for ; len(m.delayed) > 0 && m.delayed[0].due.Before(time.Now()); m.delayed = m.delayed[1:] {
		m.delayed[0].deadline = m.delayed[0].due.Add(modelTTL)
		m.queued = append(m.queued, m.delayed[0])
	}
	for _, message := range m.ready() {
		if m.spec.MessageTTL != nil && message.deadline.Before(time.Now()) {
			m.remove(message)
			m.counts.Expired++
		}
	}
	if m.refilled {
		m.refilled = false
		m.dropSurplus()
	}
	for _, event := range m.events() {
		m.checkDelivery(event)
	}
	consumers := 0
	for _, c := range m.consumers {
		equal(m.t, "withheld", m.owed(c), nil)
		if c.colours != 0 {
			consumers++
		}
	}
	m.dropSurplus()
	got, ready := m.status("q"), len(m.ready())
	equal(m.t, "status", got, vhosts.QueueStatus{
		Vhost: "/", Name: "q", Ready: ready, Unacked: len(m.queued) - ready, Delayed: len(m.delayed), Consumers: consumers, Bytes: got.Bytes,
		Expired: m.counts.Expired, Overflowed: m.counts.Overflowed, Discarded: m.counts.Discarded,
	})
}

func (m *model) checkDelivery(event Event) {
	c := m.consumers[slices.IndexFunc(m.consumers, func(c *modelConsumer) bool { return c.Channel == event.Channel })]
	message := m.owed(c)
	if event.Kind == Fetched {
		message = m.first(-1)
	}
	if message == nil {
		m.t.Fatalf("message %s was not owed", event.Message.Body)
	}
	equal(m.t, "message", string(event.Message.Body), strconv.Itoa(message.id))
	if message.seen || message.id > m.restarted {
		equal(m.t, "redelivered", event.Redelivered, message.seen)
	}
	for _, other := range m.consumers {
		if other.priority > c.priority && m.owed(other) == message {
			m.t.Fatalf("message %d passed a consumer of higher priority", message.id)
		}
	}
	message.holder, message.tag, message.seen = c, event.Tag, true
}
