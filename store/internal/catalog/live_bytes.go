package catalog

// scanStepRuns is how many runs one step of a live-bytes scan reads.
const scanStepRuns = 16

// LiveBytesScan finds by how much NeededIn overstates a segment because lists share
// its bodies. The catalog may change between steps, which blurs the result.
type LiveBytesScan struct {
	// RepeatedBytes is the size of every reference to a body but the first.
	RepeatedBytes int64

	segment uint32
	runs    []*run
	seen    map[uint32]struct{}
}

// NewLiveBytesScan starts a live-bytes scan. A segment that only one list uses is taken to have no shared bodies.
func (c *Catalog) NewLiveBytesScan(segment uint32) *LiveBytesScan {
	scan := &LiveBytesScan{segment: segment, runs: c.runsUsing(segment), seen: map[uint32]struct{}{}}
	if n := len(scan.runs); n > 0 && scan.runs[0].list == scan.runs[n-1].list {
		scan.runs = nil
	}
	return scan
}

// Count takes one step and reports whether the live-bytes scan is complete.
func (c *Catalog) Count(scan *LiveBytesScan) (done bool) {
	step := scan.runs[:min(len(scan.runs), scanStepRuns)]
	scan.runs = scan.runs[len(step):]
	for _, r := range step {
		if !r.uses(scan.segment) || !c.load(r) {
			continue
		}
		for _, e := range r.entries() {
			if e.BodyAt.Segment() != scan.segment {
				continue
			}
			offset := uint32(e.BodyAt.Offset())
			if _, repeated := scan.seen[offset]; repeated {
				scan.RepeatedBytes += int64(e.BodyBytes)
			}
			scan.seen[offset] = struct{}{}
		}
	}
	return len(scan.runs) == 0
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
