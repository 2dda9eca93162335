package disk

import (
	"maps"
	"os"
	"slices"
	"strings"
)

// Harm is one way to damage a file.
type Harm int

// The kinds of harm.
const (
	FlipBit Harm = iota
	ZeroSector
	Truncate
	ZeroFile
	Delete
	harms
)

// Harms lists every kind.
func Harms() (all []Harm) {
	for harm := range harms {
		all = append(all, harm)
	}
	return all
}

func (h Harm) String() string {
	return [...]string{"a flipped bit", "a sector of zeros", "a truncation", "a file of zeros", "a deletion"}[h]
}

// Files lists the files whose names end in suffix, sorted. The index is not among them.
func (d *Disk) Files(suffix string) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.files)), func(path string) bool { return !strings.HasSuffix(path, suffix) })
}

// Damage harms a file at a random place, at once and for good. It returns what the file held, and the stretch that was hit.
func (d *Disk) Damage(path string, harm Harm) (before []byte, from, to int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.recount()
	node := d.files[path]
	if node == nil {
		return nil, 0, 0
	}
	before = make([]byte, node.size)
	node.read(before, 0)
	if harm == Delete {
		delete(d.files, path)
		delete(d.durable, path)
		return before, 0, len(before)
	}
	after, from, to := d.harm(before, harm)
	node.write(after[from:min(to, len(after))], int64(from))
	node.truncate(int64(len(after)))
	node.sync()
	return before, from, to
}

func (d *Disk) harm(before []byte, harm Harm) (after []byte, from, to int) {
	after = slices.Clone(before)
	used := len(strings.TrimRight(string(before), "\x00")) // a log ends in padding
	if used == 0 {
		return after, 0, 0
	}
	switch from, to = d.random.IntN(used), len(before); harm {
	case FlipBit:
		after[from] ^= 1 << d.random.IntN(8)
		to = from + 1
	case ZeroSector:
		from -= from % sectorBytes
		to = min(from+sectorBytes, to)
		clear(after[from:to])
	case Truncate:
		after = after[:from]
	default:
		from = 0
		clear(after)
	}
	return after, from, to
}

// DamageIndex does the same to the index files.
func (d *Disk) DamageIndex(harm Harm) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, path := range slices.Sorted(maps.Keys(d.indexes)) {
		x := d.indexes[path]
		after, from, to := d.harm(x.current().data, harm)
		switch d.life {
		case nil:
			if harm == Delete {
				after = nil
			}
			x.after, x.before, x.formerly, x.size = &image{data: after}, nil, nil, int64(len(after))
		default: // in place, under the node that has it mapped
			if file, err := os.OpenFile(x.realPath, os.O_WRONLY, 0); err == nil {
				_, _ = file.WriteAt(after[from:min(to, len(after))], int64(from))
				_, _ = file.Truncate(int64(len(after))), file.Close()
			}
		}
	}
	d.recount()
}

// Rot is Crash, and then damages each segment in a few places, and ruins the index.
func (d *Disk) Rot() {
	d.Crash()
	for _, path := range d.Files(".log") {
		for _, harm := range []Harm{FlipBit, FlipBit, FlipBit, ZeroSector, ZeroSector, ZeroSector} {
			d.Damage(path, harm)
		}
	}
	d.DamageIndex(ZeroFile)
}

// FailSyncs makes every fsync fail, or work again. As in Linux, what a failed one should have
// written still reads back, but no later one writes it unless it is written again.
func (d *Disk) FailSyncs(failing bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failing = failing
}

// Crowd takes all the space that is free now, or gives it back. Unlike after Fill, what is freed later can be used.
func (d *Disk) Crowd(crowded bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.takenBytes = 0; crowded {
		d.takenBytes, _ = d.space()
	}
}

// Running reports whether the latest life goes on.
func (d *Disk) Running() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.life != nil
}
