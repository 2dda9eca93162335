package runner

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/topology"
)

// version is a topology that was handed to the network. Its index is the same in the journal.
type version struct {
	topology *topology.Topology
	signed   []byte // nil for the first
	refused  bool
}

// rollout follows the versions of the topology, and which of them each site holds.
type rollout struct {
	journal *journal.Journal

	mu       sync.Mutex
	versions []version
	holds    map[string]int // the version that each site was last seen with
}

func newRollout(j *journal.Journal, first *topology.Topology) *rollout {
	return &rollout{journal: j, versions: []version{{topology: first}}, holds: map[string]int{}}
}

// offer notes a version that is about to be handed to a site, and returns its index.
func (r *rollout) offer(v version, expects *oracle.Oracle) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.versions = append(r.versions, v)
	r.journal.Write(func(now time.Duration) {
		r.journal.Versions = append(r.journal.Versions, journal.Version{Oracle: expects, Applied: now})
	})
	return len(r.versions) - 1
}

func (r *rollout) noteRefused(index int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.versions[index].refused = true
	r.journal.Write(func(time.Duration) { r.journal.Versions[index].Applied = journal.Never })
}

// look notes and returns the version that a site holds, or -1 if it cannot say.
func (r *rollout) look(at *site) int {
	running := at.serving()
	if running == nil {
		return -1
	}
	current, _ := running.Versions()
	r.mu.Lock()
	index := max(0, slices.IndexFunc(r.versions, func(v version) bool { return bytes.Equal(v.signed, current) }))
	r.mu.Unlock()
	r.noteHeld(at.name, index)
	return index
}

func (r *rollout) noteHeld(name string, index int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holds[name] != index {
		r.holds[name] = index
		r.journal.Write(func(now time.Duration) {
			r.journal.Adoptions = append(r.journal.Adoptions, journal.Adoption{Site: name, Version: index, At: now})
		})
	}
}

func (r *rollout) heldBy(name string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holds[name]
}

// newest returns the last topology that a site accepted.
func (r *rollout) newest() *topology.Topology {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range slices.Backward(r.versions) {
		if !v.refused {
			return v.topology
		}
	}
	return r.versions[0].topology
}
