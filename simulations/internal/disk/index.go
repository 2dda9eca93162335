package disk

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// metaBytes is the size of bbolt's two meta pages, which start its file.
const metaBytes = 2 * 4096

// image is the contents of an index file. Nil data means that there is no file.
type image struct{ data []byte }

// index is a real bbolt file, and what is needed to take back its unsynced part.
type index struct {
	realPath string
	size     int64
	// before is the file as it was before a commit that is not wholly synced.
	before *image
	// pagesSynced is set between that commit's two syncs.
	pagesSynced bool
	// formerly is what the name stood for when its folder was last synced, if that has changed.
	formerly *image
	// after is what the next life finds. The file is not changed sooner, because the old life has it mapped.
	after *image
}

func (x *index) current() *image {
	if x.after != nil {
		return x.after
	}
	data, _ := os.ReadFile(x.realPath) // nil if it is missing
	return &image{data: data}
}

func (x *index) remove() error {
	if x.formerly == nil && x.size > 0 {
		x.formerly = x.current()
	}
	x.before, x.size = nil, 0
	return os.Remove(x.realPath)
}

// losePower follows bbolt's order: a commit's pages, a sync, its meta page, a sync.
func (x *index) losePower(random *rand.Rand) {
	if x.formerly != nil && random.IntN(2) == 0 {
		x.after = x.formerly
	} else if x.before != nil {
		data := bytes.Clone(x.current().data)
		old := make([]byte, len(data))
		copy(old, x.before.data)
		undo := func(from, to, unit int, keep float64) {
			for start := from; start < min(to, len(data)); start += unit {
				if random.Float64() >= keep {
					copy(data[start:min(start+unit, len(data))], old[start:])
				}
			}
		}
		switch {
		case x.pagesSynced:
			// A unit smaller than the meta record tears it, which its checksum must catch.
			undo(0, metaBytes, []int{metaBytes, 32}[random.IntN(2)], 0.5)
		case x.before.data == nil:
			undo(0, len(data), sectorBytes, 0.5) // a new file is written all at once
		default:
			undo(0, metaBytes, metaBytes, 0)
			undo(metaBytes, len(data), sectorBytes, 0.5)
			data = data[:len(x.before.data)+random.IntN(max(0, len(data)-len(x.before.data))+1)]
		}
		x.after = &image{data: data}
	}
	if x.before, x.formerly = nil, nil; x.after != nil {
		x.size = int64(len(x.after.data))
	}
}

// settle readies an index for a new life.
func (d *Disk) settle(x *index) {
	if x.before != nil && !x.pagesSynced && len(x.before.data) >= metaBytes {
		// The process died in the commit's first sync, so it never wrote the meta page.
		x.after = &image{data: bytes.Clone(x.current().data)}
		copy(x.after.data, x.before.data[:metaBytes])
	}
	if x.after == nil {
		return
	}
	err := os.Remove(x.realPath)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err == nil && x.after.data != nil {
		err = os.WriteFile(x.realPath, x.after.data, 0o600)
	}
	x.after, d.indexErr = nil, errors.Join(d.indexErr, err)
}

func (d *Disk) index(path string) *index {
	if d.indexDir == "" && d.indexErr == nil {
		if d.indexErr = os.MkdirAll(d.scratchDir, 0o700); d.indexErr == nil {
			d.indexDir, d.indexErr = os.MkdirTemp(d.scratchDir, "disk-")
		}
	}
	if d.indexes[path] == nil {
		d.indexes[path] = &index{}
		if d.indexDir != "" {
			d.indexes[path].realPath = filepath.Join(d.indexDir, strconv.Itoa(len(d.indexes))+".db")
		}
	}
	return d.indexes[path]
}

func (m *mount) IndexFile(path string) (realPath string, fsync bool) {
	m.disk.mu.Lock()
	defer m.disk.mu.Unlock()
	return m.disk.index(path).realPath, false
}

// ChangeIndex runs the real commit in an instant, then plays out its two syncs.
func (m *mount) ChangeIndex(path string, change func() error) error {
	d := m.disk
	var x *index
	err := m.change(func() error {
		if x = d.index(path); d.indexErr != nil {
			return d.indexErr
		}
		before := x.current()
		// Opening a file takes no space, and a commit is taken to need some.
		if free, _ := d.space(); free == 0 && (before.data == nil || m.opened[x]) {
			return syscall.ENOSPC
		}
		if before.data == nil && x.formerly == nil {
			x.formerly = before
		}
		m.opened[x], x.before, x.pagesSynced = true, before, false
		err := change()
		if info, err := os.Stat(x.realPath); err == nil {
			d.grow(info.Size() - x.size)
			x.size = info.Size()
		}
		return err
	})
	if err == nil {
		err = m.sync(func() { x.pagesSynced = true })
	}
	if err == nil {
		err = m.sync(func() { x.before = nil })
	}
	return err
}
