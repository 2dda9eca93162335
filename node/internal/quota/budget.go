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

// Step is what one transaction has done of a long job, such as closing a client. The zero value has done nothing,
// and a nil Step has no bound.
type Step struct{ spent int }

// What each thing costs a Step.
const (
	OneMessage    = 1
	OneDefinition = 8 // a queue, a binding or a consumer
	StepCost      = 4096
)

// Take reports whether the step has room for one more thing, and counts it.
func (s *Step) Take(cost int) bool {
	if s != nil {
		s.spent += cost
	}
	return !s.Spent()
}

// Spent reports whether Take has refused anything.
func (s *Step) Spent() bool { return s != nil && s.spent > StepCost }
