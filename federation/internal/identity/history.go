package identity

import (
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/ferrymq/ferry/topology"
)

// A version carries the topologies before it, as edits. So a site can judge a backlog by the
// rules that it was stamped under, even if it was away, or has been wiped, since.
const (
	maxEarlier      = 32
	maxEarlierBytes = 256 << 10
	// minCopyBytes is the shortest run that is worth copying.
	minCopyBytes = 24
)

// edit makes one topology file out of the one that followed it.
type edit []span

// span is some bytes of the later file, and then some new text.
type span struct {
	From  int    `json:"from,omitempty"`
	Bytes int    `json:"bytes,omitempty"`
	Text  string `json:"text,omitempty"`
}

// editBetween copies each line that the later file has too, from where the last one ended if it can.
func editBetween(later, earlier string) edit {
	starts, at := map[string]int{}, 0
	for line := range strings.Lines(later) {
		starts[line] = at
		at += len(line)
	}
	e, text := edit{{}}, []byte(nil)
	for line := range strings.Lines(earlier) {
		last := &e[len(e)-1]
		start, shared := starts[line]
		switch {
		case len(text) == 0 && strings.HasPrefix(later[last.From+last.Bytes:], line):
			last.Bytes += len(line)
		case shared && len(line) >= minCopyBytes:
			last.Text, text = string(text), nil
			e = append(e, span{From: start, Bytes: len(line)})
		default:
			text = append(text, line...)
		}
	}
	e[len(e)-1].Text = string(text)
	return e
}

// apply returns "" if the edit does not fit.
func (e edit) apply(later string) string {
	var earlier strings.Builder
	for _, s := range e {
		if s.From < 0 || s.Bytes < 0 || s.Bytes > len(later)-s.From || earlier.Len() > MaxVersionBytes {
			return ""
		}
		earlier.WriteString(later[s.From : s.From+s.Bytes])
		earlier.WriteString(s.Text)
	}
	return earlier.String()
}

// historyAfter gives the edits for the version that follows parent. The newest is kept whatever its size.
func historyAfter(parent *Version, source string) []edit {
	parentSource, edits := parent.content.Source, parent.content.Earlier
	if parent.content.Secrets == nil {
		parentSource, edits = redactHistory(parentSource, edits)
	}
	if source != parentSource {
		edits = slices.Concat([]edit{editBetween(source, parentSource)}, edits)
	}
	size := 0
	for i, e := range edits {
		for _, s := range e {
			size += len(s.Text) + minCopyBytes
		}
		if i == maxEarlier || i > 0 && size > maxEarlierBytes {
			return edits[:i]
		}
	}
	return edits
}

// redactHistory takes the password hashes out of a source and of those before it.
func redactHistory(source string, edits []edit) (redacted string, redactedEdits []edit) {
	later, _ := topology.RedactSource([]byte(source))
	redacted = string(later)
	for _, e := range edits {
		source = e.apply(source)
		earlier, _ := topology.RedactSource([]byte(source))
		redactedEdits, later = append(redactedEdits, editBetween(string(later), string(earlier))), earlier
	}
	return redacted, redactedEdits
}

// prepareHistory parses nothing until it is asked for.
func (v *Version) prepareHistory() {
	edits := v.content.Earlier[:min(len(v.content.Earlier), maxEarlier)]
	for i := range edits {
		v.earlier = append(v.earlier, sync.OnceValue(func() *topology.Topology {
			source := v.content.Source
			for _, e := range edits[:i+1] {
				source = e.apply(source)
			}
			parsed, _ := topology.ParseSigned("an earlier version", []byte(source))
			return parsed
		}))
	}
}

// Earlier gives the topologies that v descends from, newest first, but for those that this release cannot read.
func (v *Version) Earlier() iter.Seq[*topology.Topology] {
	return func(yield func(*topology.Topology) bool) {
		for _, parse := range v.earlier {
			if t := parse(); t != nil && !yield(t) {
				return
			}
		}
	}
}
