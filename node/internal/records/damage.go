package records

import (
	"encoding/binary"
	"errors"

	"github.com/ferrymq/ferry/store"
)

const damagedPrefix = "broker/damaged/"

// Holder is a kind of place in which a message can be lost to a damaged disk.
type Holder string

// The holders.
const (
	InQueue    Holder = "queued"
	InParking  Holder = "parked"
	InRetained Holder = "retained"
)

// Damaged counts the messages that the site has ever lost there.
func Damaged(tx *store.Tx, holder Holder) int64 {
	value, _ := tx.Get(damagedPrefix + string(holder))
	count, _ := binary.Uvarint(value)
	return int64(count)
}

// CountDamaged adds to that. It belongs in the record that removes them.
func CountDamaged(tx *store.Tx, holder Holder, count int) {
	tx.Put(damagedPrefix+string(holder), binary.AppendUvarint(nil, uint64(Damaged(tx, holder))+uint64(count)))
}

// IsDamaged tells, of an entry that could not be read, whether its body is lost for good.
func IsDamaged(tx *store.Tx, entry store.Entry) bool {
	_, err := tx.Read(entry.Body)
	return errors.Is(err, store.ErrDamaged)
}
