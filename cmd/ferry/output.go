package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

func jsonFlag(command *cobra.Command, asJSON *bool) {
	command.Flags().BoolVar(asJSON, "json", false, "print JSON")
}

// printJSON writes one indented value.
func printJSON(out io.Writer, value any) error { return writeJSON(out, value, "  ") }

func writeJSON(out io.Writer, value any, indent string) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// The encoder lets DEL, the 8-bit controls and the direction overrides through.
	var safe []byte
	for _, r := range encoded.String() {
		if r == '\n' || !actsOnTerminal(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	_, err := out.Write(safe)
	return err
}

func actsOnTerminal(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// printable spells out whatever a terminal would obey instead of showing, line breaks included.
func printable(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		piece := text[:size]
		if actsOnTerminal(r) || r == utf8.RuneError && size == 1 {
			piece = strings.Trim(strconv.QuoteToASCII(piece), `"`)
		}
		safe.WriteString(piece)
		text = text[size:]
	}
	return safe.String()
}

// printableLines is printable for text that is laid out with line breaks and indents of its own.
func printableLines(text string) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n")
}

// table aligns columns, and makes every cell printable.
type table struct{ rows [][]any }

func newTable(headings ...any) *table { return &table{rows: [][]any{headings}} }

func (t *table) add(cells ...any) { t.rows = append(t.rows, cells) }

// print writes nothing if there are only headings.
func (t *table) print(out io.Writer, before string) {
	if len(t.rows) == 1 {
		return
	}
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range t.rows {
		for _, cell := range row {
			fmt.Fprint(w, printable(fmt.Sprint(cell)), "\t")
		}
		fmt.Fprintln(w)
	}
	w.Flush()
	fmt.Fprint(out, before)
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(out, strings.TrimRight(line, " \n"))
	}
}

func formatBytes(count int64) string {
	if count < 1024 {
		return fmt.Sprintf("%d B", count)
	}
	size, prefixes := float64(count)/1024, "KMGTPE"
	for ; size >= 1024; size /= 1024 {
		prefixes = prefixes[1:]
	}
	return fmt.Sprintf("%.1f %ciB", size, prefixes[0])
}

// counted gives "1 site" or "2 sites".
func counted[N int | int64 | uint64](count N, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}

// orEmpty keeps an empty list from becoming null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
