package catchup

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// Each of these is followed by a vhost.
const (
	journalPrefix    = "bridge/journal/"
	recipientsPrefix = "bridge/journal-recipients/"
	overflowPrefix   = "bridge/journal-overflow/"

	// These bound each vhost's journal, and so the record that replays it for a binding. The oldest entries go first.
	maxJournalMessages = 1 << 16
	maxJournalBytes    = 32 << 20
)

// journalLog is one vhost's part of the journal. It notes who has had each message, because that cannot be worked out
// later: the topology, the bindings and the subscriptions may all have changed.
type journalLog struct {
	messages *store.List // each has as its mark a key in recipients
	// Each of these names sites and subscriptions' queues. A run of messages that went the same way shares one.
	recipients  *store.List
	latest      []byte // the last of those; nil if this process has written none
	overflowKey string // counts the messages that there was no room for
}

func openJournalLog(tx *store.Tx, vhost string) *journalLog {
	return &journalLog{messages: tx.List(journalPrefix + vhost), recipients: tx.List(recipientsPrefix + vhost), overflowKey: overflowPrefix + vhost}
}

// add reports whether it has kept the message.
func (l *journalLog) add(tx *store.Tx, plan *vhosts.Plan, recipients []byte, limitBytes int64) bool {
	if int64(local.SizeOf(&plan.Message)) > limitBytes {
		l.countOverflow(tx, 1)
		return false
	}
	if l.latest == nil || !bytes.Equal(l.latest, recipients) {
		l.latest = append(make([]byte, 0, len(recipients)), recipients...)
		tx.Append(l.recipients, store.Entry{Key: l.recipients.Last() + 1, Body: tx.Write(message.AppendNames(nil, ""), recipients)})
	}
	tx.Append(l.messages, store.Entry{Key: l.messages.Last() + 1, Mark: l.recipients.Last(), Born: plan.Born, Transient: !plan.Message.Persistent, Body: plan.Stored(tx)})
	for l.messages.Len() > 1 && (l.messages.Len() > maxJournalMessages || l.messages.Bytes()+l.recipients.Bytes() > limitBytes) {
		oldest, _ := tx.Next(l.messages, 0)
		before := l.messages.Len()
		tx.Trim(l.messages, oldest.Key+uint64(before/16))
		l.countOverflow(tx, before-l.messages.Len())
		if oldest, ok := tx.Next(l.messages, 0); ok {
			tx.Trim(l.recipients, oldest.Mark-1)
		}
	}
	return true
}

func (l *journalLog) countOverflow(tx *store.Tx, count int) {
	tx.Put(l.overflowKey, binary.AppendUvarint(nil, signal.Number(tx, l.overflowKey)+uint64(count)))
}

// takeOverflow counts the messages that there has been no room for since it was last called.
func (l *journalLog) takeOverflow(tx *store.Tx) uint64 {
	count := signal.Number(tx, l.overflowKey)
	tx.Delete(l.overflowKey)
	return count
}

// mayHaveHad reports whether a site or a subscription's queue was given a message. If damage hides that, it says yes.
func (l *journalLog) mayHaveHad(tx *store.Tx, recipient string, msg store.Entry) bool {
	entry, ok := tx.Next(l.recipients, msg.Mark-1)
	if !ok || entry.Key != msg.Mark {
		return true
	}
	stored, err := tx.Read(entry.Body)
	return err != nil || slices.Contains(message.Names(stored), recipient)
}

func (l *journalLog) drop(tx *store.Tx) {
	tx.Drop(l.messages)
	tx.Drop(l.recipients)
	tx.Delete(l.overflowKey)
}
