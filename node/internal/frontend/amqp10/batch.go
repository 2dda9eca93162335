package amqp10

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/scratch"
)

const (
	// maxBatch bounds how long one client holds the broker at a time.
	maxBatch = 1024
	// messageBytes is roughly what a waiting message takes beside its content.
	messageBytes = 256
)

// batch is what one session has asked for since the last read, which goes to the broker in a call for each kind.
// It points into the input buffer, so it is flushed before the next read, and before any other frame so that order is kept.
type batch struct {
	session *session

	publications []broker.Publication
	arrivals     []arrival // one for each publication
	arena        []byte    // their properties
	assembled    [][]byte  // scratch buffers that hold those which came in several frames
	renewals     []renewal

	settlements []broker.Settlement
	grants      []broker.Grant
}

// renewal is credit for a link, counted from one of its deliveries.
type renewal struct {
	link  *inbound
	count uint32
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (c *connection) batchFor(s *session) (*batch, error) {
	if b := c.batch; b != nil && b.session == s && len(b.publications)+len(b.renewals)+len(b.settlements)+len(b.grants) < maxBatch {
		return b, nil
	}
	if err := c.flush(); err != nil {
		return nil, err
	}
	c.batch = batches.Get().(*batch)
	c.batch.session = s
	return c.batch, nil
}

func (c *connection) publish(d arrival, m *wire.Message) error {
	// The reader waits for such a message to be taken, and the acks before it may be what makes room.
	if b := c.batch; d.settled && b != nil && len(b.settlements) > 0 {
		if err := c.flush(); err != nil {
			return err
		}
	}
	b, err := c.batchFor(d.link.session)
	if err != nil {
		return err
	}
	var p broker.Publication
	if b.arena, err = c.translate(&p, d, m, b.arena); err == nil {
		b.publications, b.arrivals = append(b.publications, p), append(b.arrivals, d)
	}
	return err
}

// flush hands the batch to the broker. Its publishes go first, so that a job is never acknowledged before its result is stored,
// unless the client could wait for that result's outcome. An error that it returns ends the connection.
func (c *connection) flush() error {
	b := c.batch
	if c.batch = nil; b == nil {
		return nil
	}
	s, err := b.session, broker.ErrWouldBlock
	if !s.backlog.busy() || len(b.publications)+len(b.renewals) == 0 {
		err = b.submit(c.conn.Context(), c.notes, true)
	}
	if errors.Is(err, broker.ErrWouldBlock) {
		err = c.postpone(b)
	}
	if err == nil && len(b.settlements) > 0 {
		err = s.inBroker.Settle(b.settlements...)
	}
	if err == nil && len(b.grants) > 0 {
		s.inBroker.Grant(b.grants...)
	}
	for _, payload := range b.assembled {
		scratch.Put(payload)
	}
	clear(b.publications)
	clear(b.arrivals)
	clear(b.renewals)
	clear(b.grants)
	*b = batch{publications: b.publications[:0], arrivals: b.arrivals[:0], arena: b.arena[:0], renewals: b.renewals[:0], settlements: b.settlements[:0], grants: b.grants[:0]}
	batches.Put(b)
	return err
}

// submit publishes, and then renews credit. After an error, the batch holds what is left to do.
func (b *batch) submit(ctx context.Context, n notes, noWait bool) error {
	s := b.session
	for done := 0; done < len(b.publications); {
		s.unconfirmed.add(b.arrivals[done:])
		taken, err := s.inBroker.Publish(ctx, b.publications[done:], broker.PublishOptions{NoWait: noWait})
		if done += taken; err == nil {
			break
		}
		s.unconfirmed.takeBack(len(b.publications) - done)
		refused := localRefusal(err)
		if refused == nil {
			b.publications, b.arrivals = slices.Delete(b.publications, 0, done), slices.Delete(b.arrivals, 0, done)
			return err
		}
		n.refuse(b.arrivals[done], refused)
		done++
	}
	for _, r := range b.renewals {
		n.post(func(w *writer) { w.credit(r.link, r.count) })
	}
	return nil
}

// postpone copies a batch's publishes to the session's backlog.
func (c *connection) postpone(b *batch) error {
	later := &batch{session: b.session, publications: slices.Clone(b.publications), arrivals: slices.Clone(b.arrivals), renewals: slices.Clone(b.renewals)}
	size := messageBytes
	for i := range later.publications {
		size += keep(&later.publications[i])
	}
	notes := c.notes
	c.later(b.session, size, func(ctx context.Context) error { return later.submit(ctx, notes, false) })
	if slices.ContainsFunc(b.arrivals, func(d arrival) bool { return d.settled }) {
		b.session.backlog.wait()
	}
	return context.Cause(c.conn.Context())
}

// keep lets the input and scratch buffers be reused, and gives about how much memory a publication then holds.
func keep(p *broker.Publication) (size int) {
	p.Properties, p.Body = bytes.Clone(p.Properties), bytes.Clone(p.Body)
	return len(p.Exchange) + len(p.Key) + len(p.Properties) + len(p.Body) + messageBytes
}
