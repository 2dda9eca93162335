package fedqueue

import (
	"testing"

	"github.com/ferrymq/ferry/node/internal/props"
)

func FuzzGrant(f *testing.F) {
	for _, grant := range []Grant{{}, {Count: 1}, {Count: 20, Window: 3000, Echo: 1 << 40}, {Count: 1 << 63, Window: 1 << 62}} {
		f.Add(props.AppendTable(nil, grant.table()))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		content, _, err := props.ReadTable(body)
		if err != nil {
			return
		}
		grant := ReadGrant(content)
		if grant.Count > maxGrant || grant.Window > maxGrant+maxReadAhead || grant.Echo < 0 || ReadGrant(grant.table()) != grant {
			t.Errorf("read %+v", grant)
		}
	})
}
