package catalog

import "github.com/ferrymq/ferry/store/internal/record"

// Copier logs again what a relocation finds.
type Copier interface {
	// CopyValue puts the value again, and returns the bytes that it logged.
	CopyValue(key string, data []byte) int
	// CopyEntry logs the entry with a body in a newer segment, and returns it and the bytes that it logged.
	CopyEntry(list *List, e record.Entry) (record.Entry, int, error)
}

// Relocation moves the state off one segment, a step at a time. The catalog may change between steps.
type Relocation struct {
	Segment uint32
	values  []*value
	runs    []*run
}

// Relocate carries about budgetBytes forward and reports whether nothing depends on the segment any more.
func (c *Catalog) Relocate(e *Relocation, budgetBytes int, copier Copier) (done bool, err error) {
	for budgetBytes > 0 && c.NeededIn(e.Segment) > 0 {
		switch {
		case len(e.values) > 0:
			if v := e.values[0]; v.usage != nil && v.usage.segment == e.Segment {
				budgetBytes -= overheadBytes + copier.CopyValue(v.key, v.data)
			}
			e.values = e.values[1:]
		case len(e.runs) == 0:
			// Looking again finds the lists that have come to share an old body meanwhile.
			c.survey(e)
		case !e.runs[0].uses(e.Segment):
			e.runs = e.runs[1:]
		case !c.load(e.runs[0]):
			return false, record.ErrMalformed
		default:
			if budgetBytes, err = c.relocateRun(e.runs[0], e.Segment, budgetBytes, copier); err != nil {
				return false, err
			}
		}
	}
	return c.NeededIn(e.Segment) == 0, nil
}

func (c *Catalog) survey(e *Relocation) {
	for _, v := range c.values {
		if v.usage.segment == e.Segment {
			e.values = append(e.values, v)
		}
	}
	e.runs = c.runsUsing(e.Segment)
}

func (c *Catalog) relocateRun(r *run, segment uint32, budgetBytes int, copier Copier) (int, error) {
	for i := 0; i < r.count && budgetBytes > 0; i++ {
		if old := r.entries()[i]; old.BodyAt.Segment() == segment {
			moved, bytes, err := copier.CopyEntry(r.list, old)
			if err != nil {
				return 0, err
			}
			c.replace(r, i, moved)
			budgetBytes -= overheadBytes + bytes
		}
	}
	return budgetBytes, nil
}
