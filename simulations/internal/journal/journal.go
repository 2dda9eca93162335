// Package journal records what a run's clients saw and what was done to its
// sites. It is all that the checkers know. Times count from the start of the run.
package journal

import (
	"math"
	"sync"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// Never is the time of what has not happened.
const Never = time.Duration(math.MaxInt64)

// Message is one publish. Its index in Journal.Messages is its identity.
type Message struct {
	Publisher int             // negative for a shovel's program
	Publish   *oracle.Publish // shared by messages that route alike
	Size      int
	Checksum  uint32
	Sent      time.Duration
	Confirmed time.Duration // Never if it was not
	Nacked    bool
}

// Arrival is one delivery to a consumer.
type Arrival struct {
	Message     int    // -1 if it is none that was published
	Part        string // what follows "#" in the id of an output of a split
	Consumer    int
	Connection  int
	Place       oracle.Place
	At          time.Duration
	Checksum    uint32
	Redelivered bool
	Readout     bool // found in the queue after the run
	Prompt      bool // its consumer was fast, and there for the whole run
}

// Span is a stretch of time in which something was true of a site.
type Span struct {
	Site     string
	From, To time.Duration
}

// Deletion is a stretch of time in which a queue did not exist.
type Deletion struct {
	Queue    oracle.Place
	From, To time.Duration
	Purged   int // messages that went with it
}

// Version is a topology that was in force.
type Version struct {
	Oracle  *oracle.Oracle
	Applied time.Duration
}

// Adoption says that a site was seen to hold a version, by its index in Journal.Versions.
type Adoption struct {
	Site    string
	Version int
	At      time.Duration
}

// Journal is written through Write while the run lasts, and read freely afterwards.
type Journal struct {
	start time.Time
	mu    sync.Mutex

	Messages  []Message
	Arrivals  []Arrival             // in order of time
	Broken    map[int]time.Duration // when each consumer connection broke
	Crashes   []Span                // sites that were down, for whatever reason
	Wipes     []Span
	Damages   []Span
	Isolated  []Span
	Stalls    []Span    // machines or disks that did not answer, were full or could not sync
	Sessions  []Session // in order of their start
	Deletions []Deletion
	Versions  []Version
	Adoptions []Adoption // in order of time

	Nacks        []Nack // in order of time
	Transactions []*Transaction
	Replays      []Replay
	Runs         []*Run // in order of time

	StreamsRead map[StreamEntry]bool
	Refusals    map[int]string // by publisher: the last error that its node gave it

	Resent int // publishes that repeated a message id, for "dedupe" to drop
	State

	Connections int // opened by consumers so far
	Blocked     int // times that a publisher had to stop
	Skipped     int // publishes that fell due while their publisher was blocked or had no site
}

// New starts a journal, and the run's clock, with the first topology.
func New(first *oracle.Oracle) *Journal {
	return &Journal{
		start: time.Now(), Broken: map[int]time.Duration{}, Versions: []Version{{Oracle: first}},
		StreamsRead: map[StreamEntry]bool{}, Refusals: map[int]string{},
	}
}

// Now returns the run's time.
func (j *Journal) Now() time.Duration { return time.Since(j.start) }

// Write runs change, which must not wait, with the journal locked.
func (j *Journal) Write(change func(now time.Duration)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(j.Now())
}
