package trace

import (
	"encoding/json"
	"errors"
	"time"
)

// maxWordBytes bounds a probe or a report on the wire.
const maxWordBytes = 128 << 10

var errTooLarge = errors.New("it is too large")

// Probe is what crosses a link, on the stream for messages.
type Probe struct {
	Trace   uint64   `json:"trace"`
	ID      uint64   `json:"id"` // of the hop that it becomes
	Depth   int      `json:"depth"`
	Only    string   `json:"only,omitempty"` // the site that the trace is after
	Origin  string   `json:"origin"`
	Lane    string   `json:"lane"`
	To      string   `json:"to"`
	Via     []string `json:"via,omitempty"`
	Epoch   uint64   `json:"epoch,omitempty"`   // of the messages just ahead
	Attempt uint64   `json:"attempt,omitempty"` // in which they were sent
	Payload []byte   `json:"payload"`

	Root      string `json:"root,omitempty"`   // the site where the trace began
	Launch    uint64 `json:"launch,omitempty"` // the id of the hop that put it on its lane
	Signature []byte `json:"signature,omitempty"`

	own, verified bool
}

// Report is all that one site has to say of one hop. It goes back the way that the trace came, with the receipts.
type Report struct {
	Trace    uint64   `json:"trace"`
	ID       uint64   `json:"id"`
	Site     string   `json:"site"`
	Children []uint64 `json:"children,omitempty"`

	// A hop either ends its lane, with a finding or a refusal, or carries the probe on.
	Finding json.RawMessage `json:"finding,omitempty"`
	Refusal string          `json:"refusal,omitempty"`

	Lane     string        `json:"lane,omitempty"`
	To       string        `json:"to,omitempty"`
	Next     string        `json:"next,omitempty"`
	Obstacle string        `json:"obstacle,omitempty"`
	Ahead    int64         `json:"ahead,omitempty"`
	Full     bool          `json:"full,omitempty"`
	Held     time.Duration `json:"held_ns,omitempty"`
	Crossing time.Duration `json:"crossing_ns,omitempty"` // zero until the neighbour has answered

	Launch    uint64        `json:"launch,omitempty"`   // of the probe that a finding is about
	Revision  uint64        `json:"revision,omitempty"` // so that an earlier report cannot replace a later one
	Signature []byte        `json:"signature,omitempty"`
	Since     time.Duration `json:"since_ns,omitempty"` // how long others have held the report, which is not signed

	root     string
	verified bool
}

func encode(word any) []byte {
	encoded, _ := json.Marshal(word) // plain values cannot fail
	return encoded
}

func decode(encoded []byte, word any) error {
	if len(encoded) > maxWordBytes {
		return errTooLarge
	}
	return json.Unmarshal(encoded, word)
}
