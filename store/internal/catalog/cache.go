package catalog

import (
	"fmt"

	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/varint"
)

const (
	// Each list may keep its head and tail hot, and all share spareHotRuns more.
	spareHotRuns = 128
	// maxHotEntries bounds that at 40 MiB, however many lists there are.
	maxHotEntries   = 1 << 20
	maxSpareBuffers = 4
)

// cache orders the hot runs by their last use.
type cache struct {
	newest, oldest *run
	hotRuns        int
	hotEntries     int // the capacity of their buffers
	spare          [][]record.Entry
	scratch        []byte
}

func (c *cache) link(r *run) {
	r.newer, r.older = nil, c.newest
	if c.newest != nil {
		c.newest.newer = r
	} else {
		c.oldest = r
	}
	c.newest = r
}

func (c *cache) unlink(r *run) {
	if r.newer != nil {
		r.newer.older = r.older
	} else {
		c.newest = r.older
	}
	if r.older != nil {
		r.older.newer = r.newer
	} else {
		c.oldest = r.newer
	}
	r.newer, r.older = nil, nil
}

// makeHot gives a run an empty buffer. The few runs used last always stay hot,
// so an operation may hold two at once.
func (c *Catalog) makeHot(r *run, capacity int) {
	for c.hotRuns > spareHotRuns+2*len(c.lists) || c.hotEntries > maxHotEntries {
		c.evict(c.oldest)
	}
	// In a crowded cache, short runs in long buffers would keep evicting each other.
	crowded := c.hotEntries > maxHotEntries/2
	if last := len(c.spare) - 1; last >= 0 && cap(c.spare[last]) >= capacity && (!crowded || cap(c.spare[last]) <= 2*capacity) {
		r.buffer, c.spare[last], c.spare = c.spare[last], nil, c.spare[:last]
	} else {
		r.buffer = make([]record.Entry, 0, max(capacity, 1))
	}
	c.hotRuns++
	c.hotEntries += cap(r.buffer)
	c.link(r)
}

// releaseBuffer takes a run's buffer away.
func (c *cache) releaseBuffer(r *run) {
	c.unlink(r)
	c.hotRuns--
	c.hotEntries -= cap(r.buffer)
	if len(c.spare) == maxSpareBuffers {
		c.spare = c.spare[:maxSpareBuffers-1]
	}
	c.spare = append(c.spare, r.buffer[:0])
	r.buffer, r.head, r.hint = nil, 0, 0
}

func (c *Catalog) evict(r *run) {
	if r.dirtyIndex != 0 {
		c.pack(r)
	}
	c.releaseBuffer(r)
}

// pack makes sure that a run which is not cold has its packed form.
func (c *cache) pack(r *run) {
	if r.packed != nil {
		return
	}
	var series record.Predictor
	c.scratch = c.scratch[:0]
	for _, e := range r.entries() {
		c.scratch = series.Append(c.scratch, e)
	}
	r.packed = append([]byte(nil), c.scratch...)
}

// load makes a run hot and reports whether it could.
func (c *Catalog) load(r *run) bool {
	if r.buffer == nil {
		err := c.unpack(r)
		if err != nil {
			if err = c.repair(err); err == nil {
				err = c.unpack(r)
			}
		}
		if err != nil {
			c.fail(fmt.Errorf("read the index of list %q: %w", r.list.label.Name, err))
			return false
		}
	} else if c.newest != r {
		c.unlink(r)
		c.link(r)
	}
	return true
}

func (c *Catalog) unpack(r *run) (err error) {
	packed := r.packed
	if packed == nil {
		if packed, err = c.source.Run(r.id); err != nil {
			return err
		}
	}
	c.makeHot(r, r.count)
	var series record.Predictor
	f := varint.NewReader(packed)
	for range r.count {
		r.buffer = append(r.buffer, series.Read(f.Byte(), f))
	}
	if f.Err() != nil || f.More() || r.buffer[0].Key != r.first || r.buffer[r.count-1].Key != r.last {
		c.releaseBuffer(r)
		return record.ErrMalformed
	}
	return nil
}

// fairEntries is the size from which a cold run is not read in only to add to it. It shrinks until the last runs of all
// lists fit the cache with room to spare, or a message for very many queues would unpack and pack a run for each.
func (c *Catalog) fairEntries() int {
	return min(mergeEntries, max(maxHotEntries/(8*len(c.lists)+1), 2))
}
