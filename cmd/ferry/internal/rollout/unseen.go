package rollout

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/topology"
)

// hasSeen gives a folder with no record the benefit of the doubt, except for a later version that has a time.
// The program that signed such a version also recorded it, so it came from another folder.
func (h Held) hasSeen(entry federation.LogEntry) bool {
	if len(h.seen) == 0 {
		return entry.Number == 1 || entry.Time.IsZero()
	}
	return slices.Contains(h.seen, entry.Hash)
}

// CheckUnseen fails if next would undo something that was applied from another copy of the operator's folder.
func (h Held) CheckUnseen(ctx context.Context, next *topology.Topology) error {
	if h.hasSeen(h.log[0]) {
		return nil
	}
	// The node's versions have marks in place of hashes, and only marks can be compared with them.
	source, err := next.Redacted()
	if err != nil {
		return err
	}
	next, _ = topology.ParseSigned("the new version", source)
	if current, err := federation.ReadVersion(h.Current); err == nil && next != nil && !undoes(h.lastSeen(ctx), current.Topology, next) {
		return nil
	}
	return fmt.Errorf("this would undo changes that this operator folder has never seen: the node runs %s; bring your file up to date, or add --expect-version %d",
		describe(h.log[0]), h.log[0].Number)
}

// lastSeen is the topology on which the unseen versions were built, or nil if that cannot be had.
func (h Held) lastSeen(ctx context.Context) *topology.Topology {
	if at := slices.IndexFunc(h.log, h.hasSeen); at >= 0 {
		if signed, err := h.fetch(ctx, h.log[at]); err == nil {
			version, _ := federation.ReadVersion(signed) // it is empty after an error
			return version.Topology
		}
	}
	return nil
}

// undoes reports whether going from current to next changes anything that going from base to current has changed.
// With no base, that might be anything.
func undoes(base, current, next *topology.Topology) bool {
	if bytes.Equal(current.Source(), next.Source()) {
		return false
	}
	if base == nil {
		return true
	}
	theirs := topology.Diff(base, current)
	if len(theirs) == 0 { // at most the text has changed
		return !bytes.Equal(base.Source(), current.Source())
	}
	changed := subjects(theirs)
	for each := range subjects(topology.Diff(current, next)) {
		if changed[each] {
			return true
		}
	}
	return false
}

// subject is one thing at one site.
type subject struct{ kind, name, site string }

func subjects(changes []topology.Change) map[subject]bool {
	all := map[subject]bool{}
	for _, change := range changes {
		for _, site := range change.Sites {
			if all[subject{change.Kind, change.Name, site}] = true; change.Kind == "link" { // either end may name it
				all[subject{change.Kind, site, change.Name}] = true
			}
		}
	}
	return all
}
