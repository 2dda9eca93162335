package checkpoint

import (
	"encoding/binary"
	"fmt"

	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/varint"
)

// version is the layout of the file. A file of any other is rebuilt.
const version = 1

// Mark says what a checkpoint is a checkpoint of.
type Mark struct {
	Salt record.Salt
	// End is where replay resumes. The log was synced at least this far.
	End   record.Position
	Floor uint32
	Clock record.Clock
}

// totals sums over all items, which shows up one that is missing or out of date.
type totals struct {
	sums  uint64
	bytes int64
}

// add counts a sealed item in (sign 1) or out (sign -1). It ignores nil.
func (t *totals) add(key, sealed []byte, sign int64) error {
	if sealed == nil {
		return nil
	}
	_, sum, err := unseal(key, sealed)
	t.sums += uint64(sign * int64(sum))
	t.bytes += sign * int64(len(key)+len(sealed))
	return err
}

func encodeMark(m Mark, t totals) []byte {
	var out []byte
	for _, field := range [...]uint64{
		version, uint64(m.Salt), uint64(m.End), uint64(m.Floor),
		uint64(m.Clock.AgeMillis), uint64(m.Clock.WallMillis), t.sums, uint64(t.bytes),
	} {
		out = binary.AppendUvarint(out, field)
	}
	return seal(markKey, out)
}

func decodeMark(sealed []byte) (m Mark, t totals, err error) {
	data, _, err := unseal(markKey, sealed)
	if err != nil {
		return m, t, err
	}
	f := varint.NewReader(data)
	if found := f.Uint(); found != version {
		return m, t, fmt.Errorf("its layout is version %d, not %d", found, version)
	}
	m = Mark{Salt: record.Salt(f.Uint()), End: record.Position(f.Uint()), Floor: uint32(f.Uint())}
	m.Clock = record.Clock{AgeMillis: int64(f.Uint()), WallMillis: int64(f.Uint())}
	t = totals{sums: f.Uint(), bytes: int64(f.Uint())}
	return m, t, record.Malformed(f)
}
