package journal

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
)

const asideSuffix = ".damaged"

// SetAside takes the oldest segment out of the log as Remove does, but keeps its file for inspection.
func (f Folder) SetAside(number uint32) error {
	if f.Disk.Rename(f.path(number), f.path(number)+asideSuffix) != nil {
		return f.Remove(number)
	}
	return f.Disk.SyncDir(f.Dir)
}

// PruneAside removes all but the newest few of the files that were set aside.
func (f Folder) PruneAside(keep int) error {
	names, err := f.Disk.List(f.Dir)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, segmentSuffix+asideSuffix) })
	slices.Sort(names)
	for _, name := range names[:max(len(names)-keep, 0)] {
		err = errors.Join(err, f.discard(filepath.Join(f.Dir, name)))
	}
	return err
}
