package records

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

func Name(vhost, name string) string { return fmt.Sprintf("%d:%s/%s", len(vhost), vhost, name) }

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

func Counter(tx *store.Tx, key string) uint64 {
	stored, _ := tx.Get(key)
	number, _ := binary.Uvarint(stored)
	return number
}

func RaiseCounter(tx *store.Tx, key string, number uint64) {
	if number > Counter(tx, key) {
		tx.Put(key, binary.AppendUvarint(nil, number))
	}
}

type Digest [16]byte

func DigestOf(parts ...string) Digest {
	sum := sha256.Sum256(message.AppendNames(nil, parts...))
	return Digest(sum[:len(Digest{})])
}
