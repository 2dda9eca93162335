package replication

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/archive"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/replica"
)

const maxRosterBytes = 32 << 20

// Folder is where one machine keeps its keys and its data.
type Folder struct {
	Dir, Data string
	Store     store.Options
}

// place is one of the two where the roster may be. It belongs beside the keys, so that a machine which has lost its
// data still knows that it is a replica. It goes with the data if the keys are mounted read-only.
type place struct {
	disk store.Disk
	dir  string
}

func (f Folder) places() []place {
	data := place{f.Store.Disk, f.Data}
	if data.disk == nil {
		data.disk = store.OSDisk()
	}
	return []place{{store.OSDisk(), f.Dir}, data}
}

// Roster reads what the folder knows of its site's replicas.
func (f Folder) Roster() (*federation.Roster, error) {
	roster, err := federation.NewRoster(f.Dir)
	if err != nil {
		return nil, err
	}
	for _, p := range f.places() {
		encoded, err := p.read()
		if err == nil {
			err = roster.Restore(encoded)
		}
		// It can be learned again from any other replica.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && f.Store.Logger != nil {
			f.Store.Logger.Warn("ignoring the saved list of replicas", "file", filepath.Join(p.dir, archive.RosterFile), "error", err)
		}
	}
	return roster, nil
}

// IsReplica reports whether the machine is to run as a replica.
func (f Folder) IsReplica(roster *federation.Roster) (bool, error) {
	view := roster.View()
	is := len(view.Site.Replicas) > 0 || replica.Exists(f.Data, f.Store)
	if is && view.Self.Name == "" {
		return false, fmt.Errorf(`%s holds the data of a replica, and its keys are not known as one's; put its %s back, or run "ferry recover"`, f.Dir, archive.RosterFile)
	}
	return is, nil
}

// Save keeps the roster for the next start.
func (f Folder) Save(roster *federation.Roster) (err error) {
	encoded := roster.Encode()
	for _, p := range f.places() {
		failure := p.write(encoded)
		if failure == nil {
			return nil
		}
		err = errors.Join(err, failure)
	}
	return err
}

// Dissolve turns the data of a stopped replica into that of a whole site.
func (f Folder) Dissolve() error { return replica.Dissolve(f.Data, f.Store) }

func (p place) read() ([]byte, error) {
	file, err := p.disk.Open(filepath.Join(p.dir, archive.RosterFile), false)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, 0, maxRosterBytes))
}

func (p place) write(content []byte) error {
	path := filepath.Join(p.dir, archive.RosterFile)
	file, err := p.disk.Open(path+".new", true)
	if err != nil {
		return err
	}
	if err = file.Truncate(0); err == nil {
		_, err = file.WriteAt(content, 0)
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := p.disk.Rename(path+".new", path); err != nil {
		return err
	}
	return p.disk.SyncDir(p.dir)
}

// Recover makes a stopped replica a group of one.
func (f Folder) Recover() error {
	roster, err := f.Roster()
	if err != nil {
		return err
	}
	switch view := roster.View(); {
	case len(view.Site.Replicas) == 0 && !replica.Exists(f.Data, f.Store):
		return errors.New("it is no replica; a site of one machine needs only to be started")
	case !view.Listed:
		return fmt.Errorf("topology version %d has removed this replica; recover one that it lists", view.Number)
	case len(view.Site.Replicas) == 0:
		return f.Dissolve()
	default:
		return replica.Force(f.Data, f.Store, view.Self.Name)
	}
}
