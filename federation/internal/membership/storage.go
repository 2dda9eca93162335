package membership

import (
	"bytes"
	"fmt"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

// Each record has a key of its own. The value is the record's site and then the record, each after its length.
const keyPrefix = "mesh/directory/"

// Load reads the stored records, which were verified when they came. One that it cannot read will come again from a peer.
func (rs *Records) Load(tx *store.Tx) {
	for _, key := range tx.Keys(keyPrefix) {
		value, _ := tx.Get(key)
		in := varint.NewReader(value)
		site := in.Text(maxRecordBytes)
		if r, err := decodeRecord(bytes.Clone(in.Bytes(maxRecordBytes))); err == nil && rs.byID[r.ID] == nil {
			r.Site = site
			rs.put(r)
		}
	}
}

// NeedsSaving reports whether Save has anything to write.
func (rs *Records) NeedsSaving() bool { return len(rs.unsaved) > 0 }

// Save writes what has changed since the last call.
func (rs *Records) Save(tx *store.Tx) {
	for id := range rs.unsaved {
		key := fmt.Sprintf("%s%016x", keyPrefix, uint64(id))
		if r := rs.byID[id]; r != nil {
			tx.Put(key, varint.AppendBytes(varint.AppendBytes(nil, r.Site), r.encoded))
		} else {
			tx.Delete(key)
		}
	}
	clear(rs.unsaved)
}
