package mesh

import (
	"context"
	"encoding/json"
	"net"

	"github.com/ferrymq/ferry/store"
)

// Peek reads from a stopped site's store its signed topology, if it has stored one, and the addresses that it has learned.
func Peek(dir string) (signed []byte, addresses map[string][]string, err error) {
	values, err := store.Peek(dir, currentKey, notesKey)
	if err != nil {
		return nil, nil, err
	}
	var saved notes
	if json.Unmarshal(values[1], &saved) == nil && saved.Format == notesFormat {
		addresses = saved.Addresses
	}
	return values[0], addresses, nil
}

// Resolve asks the system's resolver, as a mesh does unless it is given another.
func Resolve(ctx context.Context, hostPort string) ([]net.Addr, error) { return resolve(ctx, hostPort) }
