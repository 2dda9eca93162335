package checkpoint

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/ferrymq/ferry/store/internal/catalog"
)

// Save applies a snapshot in one bbolt commit.
func (x *Index) Save(mark Mark, snapshot *catalog.Snapshot) error {
	if x.db.Load() == nil {
		if err := x.create(); err != nil {
			return err
		}
	}
	defer x.measure()
	// bbolt splits a node only on commit, so filling one out of order is quadratic.
	slices.SortFunc(snapshot.Items, func(a, b catalog.Item) int { return cmp.Compare(a.ID, b.ID) })
	var after totals
	err := x.disk.ChangeIndex(x.path, func() error {
		return x.use(func() error {
			return x.db.Load().Update(func(tx *bbolt.Tx) (err error) {
				after, err = apply(tx, mark, snapshot)
				return err
			})
		})
	})
	if err == nil {
		x.totals = after
	}
	return err
}

func (x *Index) create() error {
	// An attempt that ran out of space may have left part of a file.
	if err := x.Remove(); err != nil {
		return err
	}
	if err := x.disk.ChangeIndex(x.path, x.open); err != nil {
		return err
	}
	return x.disk.SyncDir(filepath.Dir(x.path))
}

func apply(tx *bbolt.Tx, mark Mark, snapshot *catalog.Snapshot) (t totals, err error) {
	var buckets [3]*bbolt.Bucket
	for i, name := range [...][]byte{markBucket, summariesBucket, runsBucket} {
		if buckets[i], err = tx.CreateBucketIfNotExists(name); err != nil {
			return t, err
		}
		buckets[i].FillPercent = 0.9 // new items go at the end
	}
	marks, summaries, runs := buckets[0], buckets[1], buckets[2]
	if sealed := marks.Get(markKey); sealed != nil {
		if _, t, err = decodeMark(sealed); err != nil {
			return t, err
		}
	}
	for _, item := range snapshot.Items {
		key := itemKey(item.ID)
		if err := errors.Join(t.set(summaries, key, item.Summary), t.set(runs, key, item.Run)); err != nil {
			return t, err
		}
	}
	for _, id := range snapshot.Deleted {
		key := itemKey(id)
		if err := errors.Join(t.set(summaries, key, nil), t.set(runs, key, nil)); err != nil {
			return t, err
		}
	}
	return t, marks.Put(markKey, encodeMark(mark, t))
}

// set replaces an item, or deletes it if data is nil, and keeps the totals.
func (t *totals) set(bucket *bbolt.Bucket, key, data []byte) error {
	if err := t.add(key, bucket.Get(key), -1); err != nil {
		return err
	}
	if data == nil {
		return bucket.Delete(key)
	}
	sealed := seal(key, data)
	return errors.Join(t.add(key, sealed, 1), bucket.Put(key, sealed))
}
