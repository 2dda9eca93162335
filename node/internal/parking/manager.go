package parking

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/store"
)

// One transaction visits about this much, so that the node goes on serving.
const (
	stepMessages = 1024
	stepBytes    = 1 << 20
)

// Router is what a Manager needs of the code that understands messages.
type Router interface {
	// Target says where a message was going.
	Target(message *Message) Target
	// Mentions reports whether a message has some text in it.
	Mentions(message *Message, text string) bool
	// Replay tries again to place a message, and reports whether that worked.
	Replay(tx *store.Tx, message *Message) bool
	// CountDamaged counts a message that a damaged disk has taken.
	CountDamaged(tx *store.Tx)
}

// Target is where a message was going: to Queue, or if that is empty to Exchange.
type Target struct {
	Vhost, Queue, Exchange, Key string
	BodyBytes                   int
}

// Summary describes a parked message, without its content.
type Summary struct {
	ID                   uint64
	Reason, Origin, Lane string
	Age                  time.Duration
	Target
}

// Filter chooses the messages that match all of its fields that are set.
type Filter struct {
	IDs                           []uint64
	Queue, Lane, Exchange, Origin string
	Text                          string // in its reason or its content
	Through                       uint64 // the highest id
}

func (f *Filter) choosesAll() bool {
	return len(f.IDs) == 0 && f.Queue+f.Lane+f.Exchange+f.Origin+f.Text == "" && f.Through == 0
}

// accepts finds a dead letter by the queue where it died too.
func (f *Filter) accepts(m *Message, target Target, router Router) bool {
	return (f.Queue == "" || f.Queue == target.Queue || f.Queue == m.DiedIn) &&
		(f.Lane == "" || f.Lane == m.Lane) &&
		(f.Exchange == "" || f.Exchange == target.Exchange && target.Queue == "") &&
		(f.Origin == "" || f.Origin == m.Origin) &&
		(f.Text == "" || strings.Contains(strings.ToLower(m.Reason), strings.ToLower(f.Text)) || router.Mentions(m, f.Text))
}

// Manager lists, replays and discards parked messages.
type Manager struct {
	log     *store.Store
	parked  *Store
	router  Router
	stopped <-chan struct{}
	newest  Summary // kept so that a status does not read a large message each time
}

// NewManager makes a manager. Closing stopped ends its waits for the disk.
func NewManager(log *store.Store, parked *Store, router Router, stopped <-chan struct{}) *Manager {
	return &Manager{log: log, parked: parked, router: router, stopped: stopped}
}

func (m *Manager) summarise(tx *store.Tx, message *Message) Summary {
	return Summary{message.ID, message.Reason, message.Origin, message.Lane, tx.Now() - message.Born, m.router.Target(message)}
}

// Newest describes the message that was parked last, of those that are left. Its Age is not kept current.
func (m *Manager) Newest(tx *store.Tx) (Summary, bool) {
	if id := m.parked.last(); id != m.newest.ID {
		m.newest = Summary{}
		if message, ok := m.parked.Get(tx, id); ok {
			m.newest = m.summarise(tx, &message)
		}
	}
	return m.newest, m.newest.ID != 0
}

// Page is some of the messages that a filter chooses, oldest first.
type Page struct {
	Messages []Summary
	Total    int    // on all pages
	Next     uint64 // the id to go on after; 0 on the last page
	Through  uint64 // as a filter's Through, it leaves out those parked since
}

// List gives up to limit of the chosen messages with ids above after.
func (m *Manager) List(ctx context.Context, filter Filter, after uint64, limit int) (page Page, err error) {
	all, from, parked := filter.choosesAll(), uint64(0), 0
	m.log.Update(func(*store.Tx) { page.Through, parked = m.parked.last(), m.parked.len() })
	if all { // they can be counted without reading them
		from = after
	}
	filter.Through = cmp.Or(filter.Through, page.Through)
	err = m.visit(ctx, filter, from, false, func(_ *store.Tx, _ *Message, summary Summary) bool {
		switch page.Total++; {
		case summary.ID <= after:
		case len(page.Messages) < limit:
			page.Messages, after = append(page.Messages, summary), summary.ID
		default:
			page.Next = after
			return !all
		}
		return true
	})
	if all && (from > 0 || page.Total > limit) {
		page.Total = max(page.Total, parked)
	}
	return page, err
}

// Get gives one message whole.
func (m *Manager) Get(id uint64) (message Message, found bool) {
	m.log.Update(func(tx *store.Tx) {
		message, found = m.parked.Get(tx, id)
		message.Payload = slices.Clone(message.Payload)
	})
	return message, found
}

// Replay places the chosen messages, and returns once that is on disk. One that still cannot be placed stays, and is counted as remaining.
func (m *Manager) Replay(ctx context.Context, filter Filter) (done, remaining int, err error) {
	err = m.visit(ctx, filter, 0, true, func(tx *store.Tx, message *Message, _ Summary) bool {
		if m.router.Replay(tx, message) {
			m.parked.Remove(tx, message.ID)
			done++
		} else {
			remaining++
		}
		return true
	})
	if err == nil {
		err = m.commit(ctx)
	}
	return done, remaining, err
}

// Discard deletes the chosen messages, and returns once that is on disk.
func (m *Manager) Discard(ctx context.Context, filter Filter) (done int, err error) {
	err = m.visit(ctx, filter, 0, false, func(tx *store.Tx, message *Message, _ Summary) bool {
		m.parked.Remove(tx, message.ID)
		add(tx, discardedKey, 1)
		done++
		return true
	})
	if err == nil {
		err = m.commit(ctx)
	}
	return done, err
}

func (m *Manager) commit(ctx context.Context) error {
	synced := make(chan struct{})
	m.log.Update(func(tx *store.Tx) {
		m.parked.clearOverflow(tx)
		tx.AfterSync(func(*store.Tx) { close(synced) })
	})
	select {
	case <-synced:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-m.stopped:
		return errors.New("the node has stopped")
	case <-m.log.Failed():
		return m.log.Health().Err
	}
}

// visitor is called for each chosen message, until it returns false.
type visitor func(tx *store.Tx, message *Message, summary Summary) (more bool)

// visit goes through the chosen messages above an id, a step at a time. It leaves out those parked after it began, so that it ends.
func (m *Manager) visit(ctx context.Context, filter Filter, after uint64, needsRoom bool, fn visitor) (err error) {
	filter.IDs = slices.Sorted(slices.Values(filter.IDs))
	var last uint64
	m.log.Update(func(*store.Tx) { last = m.parked.last() })
	if filter.Through > 0 {
		last = min(last, filter.Through)
	}
	for after < last && err == nil {
		if needsRoom {
			if err := m.log.WaitRoom(ctx); err != nil {
				return err
			}
		}
		m.log.Update(func(tx *store.Tx) {
			after, err = m.step(tx, &filter, after, last, fn)
		})
		if err == nil {
			err = ctx.Err()
		}
	}
	return err
}

// step visits some messages with ids above after, and returns the id to go on from.
func (m *Manager) step(tx *store.Tx, filter *Filter, after, last uint64, fn visitor) (uint64, error) {
	for count, size := 0, 0; count < stepMessages && size < stepBytes; count++ {
		entry, list := m.parked.next(tx, after)
		if list == nil || entry.Key > last {
			return last, nil
		}
		after = entry.Key
		if _, named := slices.BinarySearch(filter.IDs, entry.Key); len(filter.IDs) > 0 && !named {
			continue
		}
		message, err := read(tx, entry)
		if errors.Is(err, store.ErrDamaged) {
			m.parked.Remove(tx, entry.Key)
			m.router.CountDamaged(tx)
			continue
		} else if err != nil {
			return after, err
		}
		size += len(message.Payload)
		if summary := m.summarise(tx, &message); filter.accepts(&message, summary.Target, m.router) && !fn(tx, &message, summary) {
			return last, nil
		}
	}
	return after, nil
}
