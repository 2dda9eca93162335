package transform

import (
	"container/list"
	"errors"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
)

// A window closes early at the first two limits. At the others, the shovel's oldest window does.
const (
	maxWindowMessages = 100_000
	maxWindowBytes    = 8 << 20
	maxOpenWindows    = 100_000
	maxOpenMessages   = 4_000_000
)

// group is the inputs of one run: a message, or a window.
type group struct {
	entries []uint64 // keys in the intake
	bytes   int64

	key          string
	born, closes time.Duration
	early        bool
	place        *list.Element // among the open windows
}

// intake holds the messages that wait for a program, and sorts them into groups. An entry's Mark is when it was added.
// The groups are not stored. They depend only on the entries, so reading those again after a restart finds the same ones.
type intake struct {
	list   *store.List
	window time.Duration

	last      uint64 // the highest key given out
	cursor    uint64 // entries up to this one are in groups
	held      int    // how many those are
	heldBytes int64

	open  map[string]*group
	byAge list.List // of the open windows
	ready []*group  // in the order in which they must run
}

func openIntake(tx *store.Tx, lane string, window time.Duration) *intake {
	entries := tx.List(intakePrefix + lane)
	return &intake{list: entries, window: window, last: entries.Last(), open: map[string]*group{}}
}

func (in *intake) add(tx *store.Tx, body store.Body, born time.Duration) {
	in.last++
	tx.Append(in.list, store.Entry{Key: in.last, Mark: uint64(tx.Now()), Born: born, Body: body})
}

// unread measures the messages that are in no group yet.
func (in *intake) unread() (messages int, bytes int64) {
	return in.list.Len() - in.held, in.list.Bytes() - in.heldBytes
}

// read gives the message of an entry. A damaged one is counted, and is for the caller to remove.
func read(tx *store.Tx, entry store.Entry) (msg message.Message, ok bool) {
	stored, err := tx.Read(entry.Body)
	if err == nil {
		ok = msg.Decode(stored) == nil
	}
	if !ok && (err == nil || errors.Is(err, store.ErrDamaged)) {
		records.CountDamaged(tx, records.InQueue, 1)
	}
	return msg, ok
}

// advance sorts one step of messages into groups, unless enough are ready. It returns how long
// nothing more will be ready unless a message comes: zero to be called again, or negative for ever.
func (in *intake) advance(tx *store.Tx) (wait time.Duration) {
	for count, bytes := 0, 0; count < local.StepMessages && bytes < local.StepBytes && len(in.ready) < local.StepMessages; count++ {
		entry, found := tx.Next(in.list, in.cursor)
		if !found {
			return in.closeDue(tx.Now())
		}
		in.cursor, bytes = entry.Key, bytes+entry.Body.Size()
		var g *group
		if in.window == 0 {
			g = new(group)
			in.ready = append(in.ready, g)
		} else if msg, ok := read(tx, entry); ok {
			g = in.windowFor(msg.Key, entry)
		} else {
			tx.Remove(in.list, entry.Key)
			continue
		}
		size := int64(entry.Body.Size())
		g.entries, g.bytes = append(g.entries, entry.Key), g.bytes+size
		in.held, in.heldBytes = in.held+1, in.heldBytes+size
	}
	return 0
}

// windowFor finds or opens the window of a message. A window also ends at a message that was published
// a window's length from its first, so a backlog that arrives all at once is still cut into windows of that length.
func (in *intake) windowFor(key string, entry store.Entry) *group {
	added := time.Duration(entry.Mark)
	in.closeDue(added)
	if oldest := in.byAge.Front(); oldest != nil && (in.held >= maxOpenMessages || in.open[key] == nil && len(in.open) >= maxOpenWindows) {
		in.close(oldest.Value.(*group), true)
	}
	if g := in.open[key]; g != nil {
		full := len(g.entries) >= maxWindowMessages || g.bytes+int64(entry.Body.Size()) > maxWindowBytes
		apart := (entry.Born - g.born).Abs() >= in.window
		if !full && !apart {
			return g
		}
		in.close(g, !apart)
	}
	g := &group{key: key, born: entry.Born, closes: added + in.window}
	in.open[key], g.place = g, in.byAge.PushBack(g)
	return g
}

// closeDue returns how long the next window stays open, or a negative time if there is none.
func (in *intake) closeDue(now time.Duration) time.Duration {
	for in.byAge.Len() > 0 {
		g := in.byAge.Front().Value.(*group)
		if g.closes > now {
			return g.closes - now
		}
		in.close(g, false)
	}
	return -1
}

func (in *intake) close(g *group, early bool) {
	delete(in.open, g.key)
	in.byAge.Remove(g.place)
	g.early, in.ready = early, append(in.ready, g)
}

// finish removes the first ready group, with its messages.
func (in *intake) finish(tx *store.Tx) {
	g := in.ready[0]
	for _, key := range g.entries {
		tx.Remove(in.list, key)
	}
	in.held, in.heldBytes = in.held-len(g.entries), in.heldBytes-g.bytes
	in.ready[0], in.ready = nil, in.ready[1:]
}

// dropOldest removes the oldest message that is in no group, unless it is also the newest.
func (in *intake) dropOldest(tx *store.Tx) bool {
	entry, found := tx.Next(in.list, in.cursor)
	return found && entry.Key != in.last && tx.Remove(in.list, entry.Key)
}
