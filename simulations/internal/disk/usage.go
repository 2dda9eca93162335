package disk

import (
	"bytes"
	"path/filepath"
	"sort"
)

// LoggedBytes returns the size of the log's segments and their copies, without the zeros that
// the store writes ahead. Unlike UsedBytes it grows with every record, so a short run can measure a rate by it.
func (d *Disk) LoggedBytes() (total int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var sector, zeros [sectorBytes]byte
	for path, node := range d.files {
		if kind := filepath.Ext(path); kind != ".log" && kind != ".copy" {
			continue
		}
		sectors := sort.Search(int(node.size/sectorBytes), func(i int) bool {
			node.read(sector[:], int64(i)*sectorBytes)
			return bytes.Equal(sector[:], zeros[:])
		})
		total += int64(sectors) * sectorBytes
	}
	return total
}
