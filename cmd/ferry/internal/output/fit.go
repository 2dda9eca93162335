package output

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

const (
	leastWidth = 80
	columnGap  = 2
)

// Width is that of a terminal that is wider than 80 columns, and otherwise 80.
func Width(out io.Writer) int {
	if file, ok := out.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil {
			return max(width, leastWidth)
		}
	}
	return leastWidth
}

// Wrap escapes text and writes it in lines of at most width. The first starts with one indent, and the others with another.
func Wrap(out io.Writer, width int, firstIndent, indent, text string) {
	rest := []rune(Escape(text))
	for start := firstIndent; ; start = indent {
		end := max(width-len(start), 1)
		if len(rest) <= end {
			fmt.Fprintln(out, start+string(rest))
			return
		}
		skip := 0
		for space := end; space > 0 && skip == 0; space-- {
			if rest[space] == ' ' {
				end, skip = space, 1
			}
		}
		fmt.Fprintln(out, start+string(rest[:end]))
		rest = rest[end+skip:]
	}
}

// Fit narrows a table that is wider than width. It leaves out columns of zeros, and then as many of the last spare ones
// as it must. After that it shortens long names, and moves the last columns to a line under each row, so that no figure is lost.
func (t *Table) Fit(width, spare int) {
	t.width, t.notes = width, map[int]string{}
	needed := len(t.rows[0]) - spare
	for column := len(t.rows[0]) - 1; column > 0 && t.isTooWide(); column-- {
		if !slices.ContainsFunc(t.rows[1:], func(row []string) bool { return !isBlank(row[column]) }) {
			if t.removeColumn(column); column < needed {
				needed--
			}
		}
	}
	for len(t.rows[0]) > needed && t.isTooWide() {
		t.removeColumn(len(t.rows[0]) - 1)
	}
	if !t.isTooWide() {
		return
	}
	whole := make([][]string, len(t.rows))
	for i, row := range t.rows {
		whole[i] = slices.Clone(row)
		for column := range row {
			row[column] = clip(row[column], width/2-columnGap)
		}
	}
	for last := len(t.rows[0]) - 1; t.isTooWide(); last-- {
		for i := 1; i < len(t.rows); i++ {
			if cell := whole[i][last]; !isBlank(cell) {
				t.notes[i] = strings.TrimSuffix(strings.ToLower(t.rows[0][last])+": "+cell+", "+t.notes[i], ", ")
			}
		}
		t.removeColumn(last)
	}
}

func isBlank(cell string) bool { return slices.Contains([]string{"0", "-"}, cmp.Or(cell, "-")) }

// clip keeps both ends of a name, since those of a range differ at the end.
func clip(text string, most int) string {
	runes := []rune(text)
	if len(runes) <= most {
		return text
	}
	kept := (most - len("...")) / 2
	return string(runes[:kept]) + "..." + string(runes[len(runes)-kept:])
}

func (t *Table) removeColumn(column int) {
	for i, row := range t.rows {
		t.rows[i] = slices.Delete(row, column, column+1)
	}
}

func (t *Table) isTooWide() bool {
	total := -columnGap
	for column := range t.rows[0] {
		widest := 0
		for _, row := range t.rows {
			widest = max(widest, utf8.RuneCountInString(row[column]))
		}
		total += widest + columnGap
	}
	return total > t.width
}
