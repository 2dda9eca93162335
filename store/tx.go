package store

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/store/internal/catalog"
	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/record"
)

// Tx is the store as seen from inside Update. It must not be used outside.
type Tx struct{ store *Store }

// Body refers to bytes in the log. It is valid only in the Update that wrote
// or fetched it, because compaction moves bodies. The zero Body is empty.
type Body struct {
	at    record.Position
	size  uint32
	draft uint32 // in place of at: one more than an index into the update's drafts
}

// Size returns the body's length in bytes.
func (b Body) Size() int { return int(b.size) }

// Entry is one element of a list.
type Entry struct {
	// Key orders the list. It is never 0.
	Key uint64
	// Mark is the caller's.
	Mark uint64
	// Born is the caller's too. It may be negative, and is cut to whole milliseconds.
	Born time.Duration
	// Transient entries are gone after a reopen.
	Transient bool
	Body      Body
}

// List is a series of entries in the order of their keys. Its methods may be called inside Update only.
type List catalog.List

func (l *List) inner() *catalog.List { return (*catalog.List)(l) }

// Len returns the number of entries.
func (l *List) Len() int { return l.inner().Len() }

// Bytes returns the sum of the entries' body sizes.
func (l *List) Bytes() int64 { return l.inner().Bytes() }

// Last returns the highest key present, or 0 if the list is empty.
func (l *List) Last() uint64 { return l.inner().Last() }

// AfterSync asks for an fsync. fn runs later, inside an Update and in the order
// of the calls, once this record and all before it are on disk, or on a majority of the disks
// of a replicated site. It never runs if the store fails. Records that nobody waits for are synced within 200 ms.
func (tx *Tx) AfterSync(fn func(tx *Tx)) {
	if s := tx.store; !s.stopped() {
		s.waiting = append(s.waiting, waiter{fn: fn})
		s.recordWake.Raise()
	}
}

// OnEnd makes fn the last step of this update, of every later one, and of each callback of AfterSync.
// What fn does joins the same record. It is for work that an owner of state collects during an update,
// so that no caller has to remember it. Such functions run in the order of the calls, and must be cheap when idle.
func (tx *Tx) OnEnd(fn func(tx *Tx)) { tx.store.endHooks = append(tx.store.endHooks, fn) }

func (tx *Tx) runEndHooks() {
	for _, hook := range tx.store.endHooks {
		hook(tx)
	}
}

// Now returns the age clock, which stands still within one Update, never goes
// back and continues across restarts. Downtime counts if the wall clock is plausible.
func (tx *Tx) Now() time.Duration { return tx.store.clock.now() }

// logClock makes sure that this update writes a record, and that the record has the time.
func (tx *Tx) logClock() {
	if tx.store.replica.following() {
		return
	}
	reading, _ := tx.store.clock.stamp()
	tx.store.changes.Clock(reading)
}

// Put sets a key to a copy of value. All values are kept in memory.
func (tx *Tx) Put(key string, value []byte) {
	s := tx.store
	s.changes.Put(key, value)
	s.catalog.Put(key, value, s.log.Begin())
}

// Delete removes a key, if it is there.
func (tx *Tx) Delete(key string) {
	if s := tx.store; s.catalog.Delete(key) {
		s.changes.Delete(key)
	}
}

// Get returns a key's value, which stays valid and must not be changed.
func (tx *Tx) Get(key string) ([]byte, bool) { return tx.store.catalog.Get(key) }

// Keys returns the keys that start with prefix, sorted. It looks at every key.
func (tx *Tx) Keys(prefix string) []string {
	return slices.DeleteFunc(tx.store.catalog.Keys(prefix), func(key string) bool { return key == damageKey || key == GenerationKey })
}

// Write copies the concatenation of parts into this update. A body over 32 KiB
// reaches the disk only if it is appended. One of 512 MiB or more may fail the store.
func (tx *Tx) Write(parts ...[]byte) Body {
	s := tx.store
	if draft := journal.NewDraft(parts); draft != nil {
		s.drafts = append(s.drafts, draft)
		return Body{size: uint32(len(draft.Bytes())), draft: uint32(len(s.drafts))}
	}
	at, size, err := s.log.AddBody(parts)
	if err != nil {
		s.fail(err)
	}
	return Body{at: at, size: size}
}

func (tx *Tx) draftOf(body Body) *journal.Draft {
	drafts := tx.store.drafts
	if int(body.draft) > len(drafts) || len(drafts[body.draft-1].Bytes()) != body.Size() {
		panic("store: use of a body from an earlier update")
	}
	return drafts[body.draft-1]
}

// logged returns the body with a place in the log, which drafts and the zero Body lack.
func (tx *Tx) logged(body Body) Body {
	switch {
	case body.at != 0:
		return body
	case body.draft == 0:
		return tx.Write()
	}
	at, err := tx.store.log.AddDraft(tx.draftOf(body))
	if err != nil {
		tx.store.fail(err)
		return Body{}
	}
	if end := at.Offset() + int64(body.size); end > tx.store.fullestBytes.Load() {
		tx.store.fullestBytes.Store(end)
	}
	return Body{at: at, size: body.size}
}

// Read returns a body's bytes, which stay valid and must not be changed. After
// ErrDamaged the entry is for its owner to remove and count. Any other error also fails the store.
func (tx *Tx) Read(body Body) ([]byte, error) {
	switch {
	case body.size == 0:
		return nil, nil
	case body.draft != 0:
		return tx.draftOf(body).Bytes(), nil
	}
	s := tx.store
	data, err := s.readBody(body.at, body.size)
	if s.log.HoldsLargeBodies() {
		s.wakeMaintainerLocked() // so that a tick releases them
	}
	return data, err
}

// List returns the list of that name, creating it if needed. The pointer is
// valid until Drop. An empty list does not survive a restart.
func (tx *Tx) List(name string) *List { return (*List)(tx.store.catalog.List(name)) }

// Lists returns the names of the lists that start with prefix, sorted.
func (tx *Tx) Lists(prefix string) []string { return tx.store.catalog.Lists(prefix) }

// Append adds an entry whose Body was written or fetched in this Update. Any
// number of entries may share a body. It panics unless the key is above Last.
func (tx *Tx) Append(list *List, entry Entry) {
	s, l := tx.store, list.inner()
	entry.Body = tx.logged(entry.Body)
	switch {
	case l.Dropped():
		panic(fmt.Sprintf("store: append to list %q, which was dropped", l.Label().Name))
	case entry.Key <= l.Last():
		panic(fmt.Sprintf("store: append key %d to list %q, whose last key is %d", entry.Key, l.Label().Name, l.Last()))
	case entry.Body.at.Segment() < s.floor && !s.stopped() && len(s.findings) == 0:
		panic(fmt.Sprintf("store: append a body from an earlier update to list %q", l.Label().Name))
	}
	e := record.Entry{
		Key: entry.Key, Mark: entry.Mark, BornMillis: entry.Born.Milliseconds(),
		BodyAt: entry.Body.at, BodyBytes: entry.Body.size, Transient: entry.Transient,
	}
	s.catalog.Place(l, e)
	s.appended++
	if !e.Transient {
		s.changes.Place(l.Label(), e)
	}
}

// Busy reports whether this update has appended so many entries that work which can go on in another update should stop.
func (tx *Tx) Busy() bool {
	const stepEntries = 16_384
	return tx.store.appended >= stepEntries
}

// Next returns the first entry whose key is above after.
func (tx *Tx) Next(list *List, after uint64) (Entry, bool) {
	e := tx.store.catalog.Next(list.inner(), after)
	if e == nil {
		return Entry{}, false
	}
	return Entry{
		Key: e.Key, Mark: e.Mark, Born: time.Duration(e.BornMillis) * time.Millisecond,
		Transient: e.Transient, Body: Body{at: e.BodyAt, size: e.BodyBytes},
	}, true
}

// Remove takes out the entry with that key and reports whether there was one.
func (tx *Tx) Remove(list *List, key uint64) bool {
	found, transient := tx.store.catalog.Remove(list.inner(), key)
	if found && !transient {
		tx.store.changes.Remove(list.inner().Label(), key)
	}
	return found
}

// Trim takes out every entry whose key is at most through, without reading them.
func (tx *Tx) Trim(list *List, through uint64) {
	if tx.store.catalog.Trim(list.inner(), through) {
		tx.store.changes.Trim(list.inner().Label(), through)
	}
}

// Drop empties a list and forgets it.
func (tx *Tx) Drop(list *List) {
	tx.Trim(list, math.MaxUint64)
	tx.store.catalog.Drop(list.inner())
}
