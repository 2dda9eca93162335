package retained

import (
	"cmp"
	"strings"
)

// Revision orders the values of one key: by number, and then by site. The zero Revision is none.
type Revision struct {
	Number uint64
	Site   string
}

// Compare is positive if r is the later one.
func (r Revision) Compare(other Revision) int {
	return cmp.Or(cmp.Compare(r.Number, other.Number), strings.Compare(r.Site, other.Site))
}
