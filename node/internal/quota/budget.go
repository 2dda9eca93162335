package quota

import "github.com/ferrymq/ferry/store"

// Work under the store's lock is done in steps, so that a mass expiry or a long search neither stalls the node nor makes a huge record.
const (
	StepMessages = 1024
	StepBytes    = 4 << 20
	// StepScans bounds the messages that one step reads in vain.
	StepScans = 4 * StepMessages
)

// Budget is the messages that a transaction has gone through.
type Budget struct{ messages, bytes int }

// Spend counts one more, and reports whether there is room for another.
func (b *Budget) Spend(entry store.Entry, most int) (more bool) {
	b.messages, b.bytes = b.messages+1, b.bytes+entry.Body.Size()
	return b.Within(most)
}

// Within reports whether there is room for another message.
func (b *Budget) Within(most int) bool { return b.messages < most && b.bytes < StepBytes }
