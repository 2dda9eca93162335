package output

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// Table aligns columns, and escapes every cell.
type Table struct {
	rows  [][]string
	notes map[int]string // by row: the cells that Fit found no room for
	width int
}

// NewTable starts a table with its headings.
func NewTable(headings ...any) *Table {
	t := &Table{}
	t.Add(headings...)
	return t
}

// Add appends a row.
func (t *Table) Add(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = Escape(fmt.Sprint(cell))
	}
	t.rows = append(t.rows, row)
}

// Len counts the rows.
func (t *Table) Len() int { return len(t.rows) - 1 }

// Print writes before and then the table. It writes nothing if the table has no rows.
func (t *Table) Print(out io.Writer, before string) {
	if len(t.rows) == 1 {
		return
	}
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range t.rows {
		for _, cell := range row {
			fmt.Fprint(w, cell, "\t")
		}
		fmt.Fprintln(w)
	}
	w.Flush()
	fmt.Fprint(out, before)
	for i, line := range slices.Collect(strings.Lines(aligned.String())) {
		if fmt.Fprintln(out, strings.TrimRight(line, " \n")); t.notes[i] != "" {
			Wrap(out, t.width, "    ", "    ", t.notes[i])
		}
	}
}

// Truncate keeps only the first rows, and returns how many it removed.
func (t *Table) Truncate(rows int) (removed int) {
	removed = max(len(t.rows)-1-rows, 0)
	t.rows = t.rows[:len(t.rows)-removed]
	return removed
}
