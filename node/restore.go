package node

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/archive"
	"github.com/ferrymq/ferry/store"
)

// ErrOccupied is returned by Restore when the folder has data, or other keys or settings.
var ErrOccupied = errors.New("the folder is occupied")

// BackupInfo describes an archive that Node.Backup wrote.
type BackupInfo struct {
	Site    string    `json:"site"`
	Network string    `json:"network"`
	Taken   time.Time `json:"taken"`
	Files   []string  `json:"files"`

	// Only Restore sets these.
	Replica  string `json:"replica,omitempty"`   // the one whose folder it now is
	Damaged  bool   `json:"damaged,omitempty"`   // the store already was, when it was copied
	SetAside string `json:"set_aside,omitempty"` // the folder that has what was replaced
}

// CheckBackup reads a whole archive and verifies its checksums.
func CheckBackup(from io.Reader) (BackupInfo, error) {
	return readBackup(from, func(_ string, content io.Reader) error {
		_, err := io.Copy(io.Discard, content)
		return err
	})
}

func readBackup(from io.Reader, take func(string, io.Reader) error) (BackupInfo, error) {
	m, err := archive.Read(from, take)
	if err != nil {
		return BackupInfo{}, fmt.Errorf("read the backup: %w", err)
	}
	return BackupInfo{Site: m.Site, Network: m.Network, Taken: m.Taken, Files: slices.Sorted(maps.Keys(m.SHA256))}, nil
}

// Restore puts an archive into the folder of a site that is not running, once all of it is verified.
// It returns ErrOccupied unless replace is set, and then moves what is in the way to a folder within dir.
func Restore(from io.Reader, dir string, replace bool) (info BackupInfo, err error) {
	disk, data := store.OSDisk(), filepath.Join(dir, archive.DataFolder)
	if config, err := LoadConfig(dir); err == nil && filepath.Clean(config.DataDir()) != data {
		return info, fmt.Errorf("the node of %s reads its data from %s; restore into an empty folder, and move the data folder from there", dir, config.DataDir())
	}
	if err := checkVacant(disk, data, replace); err != nil {
		return info, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return info, err
	}
	staging, err := os.MkdirTemp(dir, "restoring-")
	if err != nil {
		return info, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staging)) }()
	if info, err = unpack(from, staging); err != nil {
		return info, err
	}
	if err := checkSameSite(info, dir); err != nil {
		return info, err
	}
	var moving, inTheWay []string
	for _, name := range filesToRestore(info, dir) {
		theirs, err := os.ReadFile(filepath.Join(staging, name))
		if err != nil {
			continue // the backup does not hold it
		}
		switch ours, err := os.ReadFile(filepath.Join(dir, name)); {
		case errors.Is(err, fs.ErrNotExist):
			moving = append(moving, name)
		case bytes.Equal(ours, theirs):
		case !replace:
			return info, fmt.Errorf("%w: its %s is not the one in this backup of %s", ErrOccupied, name, info.Site)
		default:
			moving, inTheWay = append(moving, name), append(inTheWay, name)
		}
	}
	// Unpacking may have taken long enough for a node to be started.
	if err := checkVacant(disk, data, replace); err != nil {
		return info, err
	}
	if names, _ := disk.List(data); len(names) > 0 {
		inTheWay = slices.Insert(inTheWay, 0, archive.DataFolder) // first, since a mount point will not move
	} else if err := os.Remove(data); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return info, err
	}
	if len(inTheWay) > 0 {
		if info.SetAside, err = os.MkdirTemp(dir, "replaced-"); err == nil {
			err = moveAll(disk, inTheWay, dir, info.SetAside)
		}
		if err != nil {
			return info, err
		}
	}
	err = errors.Join(moveAll(disk, append(moving, archive.DataFolder), staging, dir), disk.SyncDir(filepath.Dir(filepath.Clean(dir))))
	info.Replica = ReplicaOf(dir).Name
	return info, err
}

// checkSameSite refuses to put one site's data under another's key. That site would send the other's backlog as its own.
func checkSameSite(info BackupInfo, dir string) error {
	if info.Network == "" || slices.Contains(info.Files, "site.crt") {
		return nil
	}
	// A folder that is no site yet may get its key later.
	if folder, err := federation.NewExaminer(dir); err == nil {
		if name := folder.Site().Name; name != "" && name != info.Site {
			return fmt.Errorf("this backup holds the data of %s, and %s is the folder of %s", info.Site, dir, name)
		}
	}
	return nil
}

func checkVacant(disk store.Disk, data string, replace bool) error {
	names, err := disk.List(data)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(names) == 0 {
		return nil
	} else if err != nil {
		return err
	}
	lock, err := disk.Lock(data)
	if err != nil {
		return fmt.Errorf("%s: %w; stop the node first", data, err)
	}
	if err := lock.Close(); err != nil || replace {
		return err
	}
	return fmt.Errorf("%w: %s already holds data", ErrOccupied, data)
}

func unpack(from io.Reader, dir string) (BackupInfo, error) {
	data := filepath.Join(dir, archive.DataFolder)
	if err := os.Mkdir(data, 0o700); err != nil {
		return BackupInfo{}, err
	}
	info, err := readBackup(from, func(name string, content io.Reader) error {
		file, err := os.OpenFile(filepath.Join(dir, filepath.FromSlash(name)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Sync(), file.Close())
	})
	if err != nil {
		return info, err
	}
	report, err := store.Verify(data)
	info.Damaged = len(report.Damage)+len(report.Damaged) > 0
	return info, errors.Join(err, store.OSDisk().SyncDir(data))
}

func moveAll(disk store.Disk, names []string, from, to string) error {
	for _, name := range names {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return errors.Join(disk.SyncDir(to), disk.SyncDir(from))
}
