package catalog

// censusStepRuns is how many runs one step of a census reads.
const censusStepRuns = 16

// Census finds by how much NeededIn overstates a segment because lists share
// its bodies. The catalog may change between steps, which blurs the result.
type Census struct {
	// RepeatedBytes is the size of every reference to a body but the first.
	RepeatedBytes int64

	segment uint32
	runs    []*run
	seen    map[uint32]struct{}
}

// NewCensus starts a census. A segment that only one list uses is taken to have no shared bodies.
func (c *Catalog) NewCensus(segment uint32) *Census {
	census := &Census{segment: segment, runs: c.runsUsing(segment), seen: map[uint32]struct{}{}}
	if n := len(census.runs); n > 0 && census.runs[0].list == census.runs[n-1].list {
		census.runs = nil
	}
	return census
}

// Count takes one step and reports whether the census is complete.
func (c *Catalog) Count(census *Census) (done bool) {
	step := census.runs[:min(len(census.runs), censusStepRuns)]
	census.runs = census.runs[len(step):]
	for _, r := range step {
		if !r.uses(census.segment) || !c.load(r) {
			continue
		}
		for _, e := range r.entries() {
			if e.BodyAt.Segment() != census.segment {
				continue
			}
			offset := uint32(e.BodyAt.Offset())
			if _, repeated := census.seen[offset]; repeated {
				census.RepeatedBytes += int64(e.BodyBytes)
			}
			census.seen[offset] = struct{}{}
		}
	}
	return len(census.runs) == 0
}

// runsUsing returns the runs with a body in a segment, list by list.
func (c *Catalog) runsUsing(segment uint32) (runs []*run) {
	for _, l := range c.lists {
		for _, r := range l.runs {
			if r.uses(segment) {
				runs = append(runs, r)
			}
		}
	}
	return runs
}
