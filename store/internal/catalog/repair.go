package catalog

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/store/internal/record"
)

// repair refills every cold run from a rebuilt catalog. A cold run has not
// changed since a checkpoint, so all that the synced log has in its range is its own.
func (c *Catalog) repair(cause error) error {
	rebuilt, err := c.source.Rebuild(cause)
	if err != nil {
		return err
	}
	var entries []record.Entry
	for name, l := range c.lists {
		from := rebuilt.List(name)
		for _, r := range l.runs {
			if r.buffer == nil && r.packed == nil {
				entries = entries[:0]
				for e := rebuilt.Next(from, r.first-1); e != nil && e.Key <= r.last && len(entries) <= r.count; e = rebuilt.Next(from, e.Key) {
					entries = append(entries, *e)
				}
				entries = r.withPlaceholders(entries)
				c.refill(r, entries)
			}
			c.dirtyRuns.add(r)
		}
	}
	return nil
}

// withPlaceholders adds entries with lost bodies for those that the log does not have, as
// it has no transient ones. Their keys are right if the run's were evenly spaced.
func (r *run) withPlaceholders(entries []record.Entry) []record.Entry {
	nowhere := record.At(r.shares[0].usage.segment, 0)
	add := func(key uint64) {
		if i, found := slices.BinarySearchFunc(entries, key, compareKey); !found {
			standIn := record.Entry{Key: key, BodyAt: nowhere, BodyBytes: uint32(max(r.bytes/int64(r.count), 1)), Transient: r.transients > 0}
			entries = slices.Insert(entries, i, standIn)
		}
	}
	if len(entries) > r.count {
		entries = entries[:max(r.count-2, 0)] // the log has lost some removals too
	}
	add(r.first)
	add(r.last)
	if extra := len(entries) - runEntries; extra > 0 {
		entries = slices.Delete(entries, 1, 1+extra)
	}
	step := max((r.last-r.first)/uint64(max(r.count-1, 1)), 1)
	for key := r.first; len(entries) < r.count && key < r.last; key += step {
		add(key)
	}
	return entries
}

func compareKey(e record.Entry, key uint64) int {
	return cmp.Compare(e.Key, key)
}

func (c *Catalog) refill(r *run, entries []record.Entry) {
	c.uncount(r)
	r.count, r.transients, r.bytes, r.shares = 0, 0, 0, r.firstShare[:0]
	var series record.Predictor
	for i := range entries {
		c.count(r, &entries[i], 1)
		r.packed = series.Append(r.packed, entries[i])
	}
}
