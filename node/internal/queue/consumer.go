package queue

import "time"

// Verdict is what a consumer says of a delivery.
type Verdict int

// The verdicts.
const (
	Ack     Verdict = iota
	Requeue         // back to its place in the queue
	Discard         // to the queue's dead-letter exchange, if it has one
	Unfit           // too large for the consumer; a subscription with no such exchange has it parked, and otherwise it is discarded
)

// Start is where a consumer begins to read a stream. The zero value means the next message to come.
type Start struct {
	Offset *int64         // clamped to what the stream holds
	Time   *time.Time     // the first message added at or after it
	Ago    *time.Duration // the same, by the age clock
	Last   bool
}
