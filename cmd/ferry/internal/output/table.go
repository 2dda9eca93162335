package output

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// Table aligns columns, and escapes every cell.
type Table struct{ rows [][]any }

// NewTable starts a table with its headings.
func NewTable(headings ...any) *Table { return &Table{rows: [][]any{headings}} }

// Add appends a row.
func (t *Table) Add(cells ...any) { t.rows = append(t.rows, cells) }

// Print writes before and then the table. It writes nothing if the table has no rows.
func (t *Table) Print(out io.Writer, before string) {
	if len(t.rows) == 1 {
		return
	}
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range t.rows {
		for _, cell := range row {
			fmt.Fprint(w, Escape(fmt.Sprint(cell)), "\t")
		}
		fmt.Fprintln(w)
	}
	w.Flush()
	fmt.Fprint(out, before)
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(out, strings.TrimRight(line, " \n"))
	}
}

// Truncate keeps only the first rows, and returns how many it removed.
func (t *Table) Truncate(rows int) (removed int) {
	removed = max(len(t.rows)-1-rows, 0)
	t.rows = t.rows[:len(t.rows)-removed]
	return removed
}
