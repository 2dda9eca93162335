// Package disk emulates one machine's disk for the store, with slow syncs,
// crashes, power cuts and a limit on space.
//
// Log files are kept in memory. The index has to be a real file, so it lives in
// a scratch folder and is never really synced. All waiting is on timers and
// channels, so a disk works in a testing/synctest bubble.
package disk

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/store"
)

// unlimitedBytes is the size that a disk without a capacity reports.
const unlimitedBytes = 1 << 50

// ErrGone is returned to a life of a node that has crashed or lost power.
var ErrGone = errors.New("the emulated machine has stopped")

// Options describe the hardware.
type Options struct {
	// SyncLatency is how long each fsync takes.
	SyncLatency time.Duration
	// CapacityBytes is the size of the disk. Zero means no limit.
	CapacityBytes int64
}

// Disk is one machine's disk. It is safe for concurrent use.
type Disk struct {
	options    Options
	scratchDir string

	mu         sync.Mutex
	random     *rand.Rand
	life       *mount
	files      map[string]*inode // as the running machine sees them
	durable    map[string]*inode // as of the last sync of each folder
	indexes    map[string]*index
	indexDir   string // made on first use
	indexErr   error
	filled     bool
	failing    bool          // every sync
	takenBytes int64         // by another program
	resumed    chan struct{} // not nil while paused
	usedBytes  int64
	peakBytes  int64
	countdown  int // operations until mishap, if positive
	mishap     func()
}

// New returns an empty disk. The seed decides what a power cut keeps. Disks may share a scratchDir.
func New(seed uint64, scratchDir string, options Options) *Disk {
	return &Disk{
		options: options, scratchDir: scratchDir, random: rand.New(rand.NewPCG(seed, 0xd15c)),
		files: map[string]*inode{}, durable: map[string]*inode{}, indexes: map[string]*index{},
	}
}

// Mount returns the disk as one life of a node sees it, and ends any earlier life as Crash does.
func (d *Disk) Mount() store.Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endLife()
	for _, x := range d.indexes {
		d.settle(x)
	}
	d.life = &mount{disk: d, ended: make(chan struct{}), locked: map[string]bool{}, opened: map[*index]bool{}}
	return d.life
}

func (d *Disk) endLife() {
	if d.life != nil {
		close(d.life.ended)
		d.life = nil
	}
}

// Crash kills the process: every handle of this life fails from now on. What it wrote survives, still unsynced.
func (d *Disk) Crash() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endLife()
}

// PowerCut is Crash, and whatever was not synced is also lost, kept or torn at random.
func (d *Disk) PowerCut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cutPower()
}

// PowerCutAfter cuts the power in the middle of a later operation that writes
// or syncs: the next one if operations is 1. Zero calls that off.
func (d *Disk) PowerCutAfter(operations int) { d.schedule(operations, d.cutPower) }

// CrashAfter is PowerCutAfter with a Crash in place of the power cut.
func (d *Disk) CrashAfter(operations int) { d.schedule(operations, d.endLife) }

func (d *Disk) schedule(operations int, mishap func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.countdown, d.mishap = operations, mishap
}

func (d *Disk) cutPower() {
	d.endLife()
	d.countdown = 0
	// Each name that was created or removed since its folder was synced goes either way.
	names := maps.Clone(d.files)
	maps.Copy(names, d.durable)
	for _, path := range slices.Sorted(maps.Keys(names)) {
		node := d.files[path]
		if node != d.durable[path] && d.random.IntN(2) == 0 {
			node = d.durable[path]
		}
		if delete(d.files, path); node != nil {
			node.losePower(d.random)
			d.files[path] = node
		}
	}
	d.durable = maps.Clone(d.files)
	for _, path := range slices.Sorted(maps.Keys(d.indexes)) {
		d.indexes[path].losePower(d.random)
	}
	d.recount()
}

// Wipe is Crash, and replaces the disk with an empty one.
func (d *Disk) Wipe() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endLife()
	clear(d.files)
	clear(d.durable)
	for _, x := range d.indexes {
		*x = index{realPath: x.realPath, after: &image{}}
	}
	d.recount()
}

// Fill takes all the free space, as another program might, or gives it back.
func (d *Disk) Fill(full bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.filled = full
}

// Pause makes every write and sync wait until the disk is resumed or the life ends. Reads go on.
func (d *Disk) Pause(paused bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if paused && d.resumed == nil {
		d.resumed = make(chan struct{})
	} else if !paused && d.resumed != nil {
		close(d.resumed)
		d.resumed = nil
	}
}

// UsedBytes returns the size of all files.
func (d *Disk) UsedBytes() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.usedBytes
}

// PeakBytes returns the most that UsedBytes has been.
func (d *Disk) PeakBytes() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.peakBytes
}

// Close ends the current life and removes the disk's scratch files. It returns any trouble met with them.
func (d *Disk) Close() error {
	d.Wipe()
	d.mu.Lock()
	defer d.mu.Unlock()
	return errors.Join(d.indexErr, os.RemoveAll(d.indexDir))
}

func (d *Disk) recount() {
	d.usedBytes = 0
	for _, node := range d.files {
		d.usedBytes += node.size
	}
	for _, x := range d.indexes {
		d.usedBytes += x.size
	}
	d.grow(0)
}

func (d *Disk) grow(bytes int64) {
	d.usedBytes += bytes
	d.peakBytes = max(d.peakBytes, d.usedBytes)
}

func (d *Disk) space() (freeBytes, totalBytes int64) {
	if totalBytes = d.options.CapacityBytes; totalBytes == 0 {
		totalBytes = unlimitedBytes
	}
	if d.filled {
		return 0, totalBytes
	}
	return max(totalBytes-d.usedBytes-d.takenBytes, 0), totalBytes
}
