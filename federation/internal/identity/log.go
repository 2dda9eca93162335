package identity

import (
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/ferrymq/ferry/topology"
)

const (
	// maxLogged counts a version itself. Every version carries the log to every site, so it is short.
	maxLogged       = 32
	maxMessageChars = 200
)

// Note is what the operator says of a version. Nothing is decided by it.
type Note struct {
	Time    time.Time `json:"time,omitzero"` // by the operator's clock
	Message string    `json:"message,omitempty"`
}

// Entry describes one version in a log.
type Entry struct {
	Number uint64 `json:"version"`
	Hash   string `json:"hash"`
	Note
}

// Annotate sets the time and the message of the versions that o signs from now on.
func (o *Operator) Annotate(at time.Time, message string) error {
	if chars := utf8.RuneCountInString(message); chars > maxMessageChars {
		return fmt.Errorf("the message has %d characters, and the limit is %d", chars, maxMessageChars)
	}
	o.note = Note{at.UTC().Truncate(time.Second), message}
	return nil
}

// Log lists v and the versions that it descends from, newest first.
func (v *Version) Log() []Entry {
	log := append([]Entry{{v.Number, v.Hash, v.content.Note}}, v.content.Log...)
	if len(log) == 1 && v.Parent != "" { // it was signed before versions had a log
		log = append(log, Entry{Number: v.Number - 1, Hash: v.Parent})
	}
	return log[:min(len(log), maxLogged)]
}

// HasOpenHashes reports whether v was signed before hashes were sealed, and shows some to whoever holds it.
func (v *Version) HasOpenHashes() bool {
	if v.content.Secrets != nil {
		return false
	}
	source := v.content.Source
	for i := 0; ; i++ {
		if _, hashes := topology.RedactSource([]byte(source)); len(hashes) > 0 {
			return true
		}
		if i == len(v.content.Earlier) {
			return false
		}
		source = v.content.Earlier[i].apply(source)
	}
}

// ReadLog gives the log of one of this network's versions.
func (o *Operator) ReadLog(signed []byte) ([]Entry, error) {
	v, err := unseal(signed, lineage{Operator: o.lineage.founder()})
	if err != nil {
		return nil, fmt.Errorf("read the node's topology: %w", err)
	}
	return v.Log(), nil
}
