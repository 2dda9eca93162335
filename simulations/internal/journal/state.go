package journal

import (
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// State records what clients did with the state that sites share: bindings, sessions and retained values.
type State struct {
	Bindings []*Binding
	Values   []*Value
	Heard    []Heard   // every retained value that a live subscriber got
	Readings []Reading // taken once the run has settled

	Upsets   []Span // the faults that can keep a site from hearing of a change
	Cramped  []Span // while a disk was too small or too full for all that a site keeps until it has caught up
	Restores []Span // from when the copy was taken until it was put back
	Clones   []Span // from when a second node started until it last had a link; only those that had one

	// Established says that every site has heard of every subscription, so that each must honour them even after it has forgotten.
	Established bool
	WrongClocks bool // so the later of two changes made apart need not win
}

// Binding is a client's queue with one binding, or a lasting MQTT session with one subscription.
type Binding struct {
	Client   string
	Exchange oracle.Place
	Key      string

	Asked []time.Duration // each time that the client asked for it and the site agreed: when it asked
	Made  []time.Duration // and when it had the answer
	// Leaving is when the client first asked to remove it, and Gone when the site agreed.
	Leaving, Gone time.Duration
	Receipts      []Receipt
}

// Receipt is one delivery through a Binding. MQTT carries no message id, so the key and body tell which it was.
type Receipt struct {
	Key         string
	Checksum    uint32
	At          time.Duration
	Connection  int
	Redelivered bool
}

// Value is one setting or clearing of a retained value.
type Value struct {
	Publish   *oracle.Publish
	Body      string // unique, or empty for a clear
	TTL       time.Duration
	Sent      time.Duration
	Confirmed time.Duration // Never if it was not
	Will      bool          // then Sent and Confirmed are both when its connection ended
	Follows   *Value        // what a will's connection had set
}

// Heard is a value that a live subscriber got.
type Heard struct {
	Site, Body string
	At         time.Duration
}

// Reading is what one site says of one key at the end. Empty means no value.
type Reading struct {
	Exchange oracle.Place
	Key      string
	At       time.Duration
	Kept     string // what a new subscriber gets
	Last     string // what a subscriber that was there all along heard last
}
