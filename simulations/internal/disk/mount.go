package disk

import (
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/store"
)

// mount is one life's view of a disk.
type mount struct {
	disk   *Disk
	ended  chan struct{}
	locked map[string]bool
	opened map[*index]bool
}

// look runs fn under the disk's lock if this life goes on. It never waits.
func (m *mount) look(fn func() error) error {
	m.disk.mu.Lock()
	defer m.disk.mu.Unlock()
	if m.disk.life != m {
		return ErrGone
	}
	return fn()
}

// change is look for an operation that writes: it waits out a pause, and counts towards PowerCutAfter.
func (m *mount) change(fn func() error) error {
	d := m.disk
	for {
		var resumed chan struct{}
		err := m.look(func() error {
			if resumed = d.resumed; resumed != nil {
				return nil
			}
			if d.countdown > 0 {
				if d.countdown--; d.countdown == 0 {
					d.mishap()
					return ErrGone
				}
			}
			return fn()
		})
		if resumed == nil {
			return err
		}
		select {
		case <-resumed:
		case <-m.ended:
		}
	}
}

// sync waits for the disk, then runs fn to make something durable.
func (m *mount) sync(fn func()) error {
	if latency := m.disk.options.SyncLatency; latency > 0 {
		timer := time.NewTimer(latency)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-m.ended:
		}
	}
	return m.change(func() error {
		if m.disk.failing {
			return syscall.EIO
		}
		fn()
		return nil
	})
}

type unlocker func() error

func (u unlocker) Close() error { return u() }

func (m *mount) Lock(dir string) (io.Closer, error) {
	err := m.look(func() error {
		if m.locked[dir] {
			return store.ErrLocked
		}
		m.locked[dir] = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	return unlocker(func() error {
		return m.look(func() error {
			delete(m.locked, dir)
			return nil
		})
	}), nil
}

func inside(path, dir string) bool { return filepath.Dir(path) == filepath.Clean(dir) }

func (m *mount) List(dir string) (names []string, err error) {
	err = m.look(func() error {
		for path := range m.disk.files {
			if inside(path, dir) {
				names = append(names, filepath.Base(path))
			}
		}
		return nil
	})
	slices.Sort(names)
	return names, err
}

func (m *mount) Open(path string, create bool) (store.File, error) {
	d, run := m.disk, m.look
	if create {
		run = m.change
	}
	var node *inode
	err := run(func() error {
		if node = d.files[path]; node != nil {
			return nil
		}
		if !create {
			return fs.ErrNotExist
		}
		if free, _ := d.space(); free == 0 {
			return syscall.ENOSPC
		}
		node = &inode{}
		d.files[path] = node
		return nil
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &file{mount: m, node: node}, nil
}

func (m *mount) Remove(path string) error {
	d := m.disk
	return m.change(func() error {
		defer d.recount()
		if x := d.indexes[path]; x != nil {
			return x.remove()
		}
		if d.files[path] == nil {
			return &fs.PathError{Op: "remove", Path: path, Err: fs.ErrNotExist}
		}
		delete(d.files, path)
		return nil
	})
}

func (m *mount) Rename(from, to string) error {
	d := m.disk
	return m.change(func() error {
		if d.files[from] == nil {
			return &fs.PathError{Op: "rename", Path: from, Err: fs.ErrNotExist}
		}
		d.files[to] = d.files[from]
		delete(d.files, from)
		return nil
	})
}

func (m *mount) SyncDir(dir string) error {
	d := m.disk
	return m.sync(func() {
		maps.DeleteFunc(d.durable, func(path string, _ *inode) bool { return inside(path, dir) })
		for path, node := range d.files {
			if inside(path, dir) {
				d.durable[path] = node
			}
		}
		for path, x := range d.indexes {
			if inside(path, dir) {
				x.formerly = nil
			}
		}
	})
}

func (m *mount) Space(string) (freeBytes, totalBytes int64, err error) {
	err = m.look(func() error {
		freeBytes, totalBytes = m.disk.space()
		return nil
	})
	return freeBytes, totalBytes, err
}
