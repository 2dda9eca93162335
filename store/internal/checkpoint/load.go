package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"go.etcd.io/bbolt"
)

// Load verifies the whole file and passes each item's summary to restore. It
// returns fs.ErrNotExist if there is no checkpoint, and ErrCorrupt for any other fault.
func (x *Index) Load(restore func(id uint64, summary []byte) error) (mark Mark, err error) {
	if _, err = os.Stat(x.realPath); err == nil {
		mark, err = x.load(restore)
	}
	return mark, asCorrupt(err)
}

// Inspect is Load for a file that is only read. It puts the packed runs in a map.
func Inspect(path string, restore func(id uint64, summary []byte) error, runs map[uint64][]byte) (Mark, error) {
	mark, _, err := verify(path, restore, runs)
	return mark, asCorrupt(err)
}

func asCorrupt(err error) error {
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrCorrupt) {
		err = fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return err
}

func verify(path string, restore func(id uint64, summary []byte) error, runs map[uint64][]byte) (mark Mark, found totals, err error) {
	var wanted totals
	var sealedMark []byte
	err = walkFile(path, func(bucket string, key, sealed []byte) error {
		if bucket == string(markBucket) {
			sealedMark = append([]byte(nil), sealed...)
			return nil
		}
		if err := found.add(key, sealed, 1); err != nil {
			return err
		}
		if bucket == string(runsBucket) {
			if runs != nil {
				runs[binary.BigEndian.Uint64(key)] = append([]byte(nil), sealed[:len(sealed)-4]...)
			}
			return nil
		}
		if bucket != string(summariesBucket) || len(key) != 8 {
			return errors.New("it holds an unknown item")
		}
		return restore(binary.BigEndian.Uint64(key), sealed[:len(sealed)-4])
	})
	if err != nil {
		return mark, found, err
	}
	if sealedMark == nil && found == (totals{}) {
		return mark, found, fs.ErrNotExist
	}
	if mark, wanted, err = decodeMark(sealedMark); err != nil {
		return mark, found, err
	}
	if found != wanted {
		return mark, found, errors.New("items are missing or out of date")
	}
	return mark, found, nil
}

func (x *Index) load(restore func(id uint64, summary []byte) error) (Mark, error) {
	mark, found, err := verify(x.realPath, restore, nil)
	if err != nil {
		return mark, err
	}
	x.totals = found
	x.measure()
	return mark, x.disk.ChangeIndex(x.path, func() error {
		if err := x.open(); err != nil {
			return err
		}
		db := x.db.Load()
		err := guard(func() error { return db.View(func(tx *bbolt.Tx) error { return checkBuckets(tx, mark) }) })
		if err == nil && x.fsync {
			// The last commit of a killed process may be unsynced, and the next will reuse the pages it freed.
			err = db.Sync()
		}
		return err
	})
}

// checkBuckets makes sure that bbolt sees the checkpoint that was verified.
func checkBuckets(tx *bbolt.Tx, verified Mark) error {
	marks := tx.Bucket(markBucket)
	if marks == nil || tx.Bucket(summariesBucket) == nil || tx.Bucket(runsBucket) == nil {
		return errors.New("a bucket is missing")
	}
	mark, _, err := decodeMark(marks.Get(markKey))
	if err == nil && mark != verified {
		err = errors.New("it changed while it was read")
	}
	return err
}
