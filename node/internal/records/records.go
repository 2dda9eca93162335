package records

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// Name joins a vhost and a name in it, so that no two pairs give the same key.
func Name(vhost, name string) string { return fmt.Sprintf("%d:%s/%s", len(vhost), vhost, name) }

// ReadTable reads a value that holds a field table. A missing one is empty.
func ReadTable(tx *store.Tx, key string) (props.Table, error) {
	value, ok := tx.Get(key)
	if !ok {
		return nil, nil
	}
	table, _, err := props.ReadTable(value)
	if err != nil {
		return nil, fmt.Errorf("read %q: %w", key, err)
	}
	return table, nil
}

// Counter reads a value that holds a number. A missing one is 0.
func Counter(tx *store.Tx, key string) uint64 {
	stored, _ := tx.Get(key)
	number, _ := binary.Uvarint(stored)
	return number
}

// RaiseCounter stores a number, if that is higher than the one there.
func RaiseCounter(tx *store.Tx, key string, number uint64) {
	if number > Counter(tx, key) {
		tx.Put(key, binary.AppendUvarint(nil, number))
	}
}

// Digest stands for a text of any length.
type Digest [16]byte

// DigestOf hashes a list of texts.
func DigestOf(parts ...string) Digest {
	sum := sha256.Sum256(message.AppendNames(nil, parts...))
	return Digest(sum[:len(Digest{})])
}
