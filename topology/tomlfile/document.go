// Package tomlfile reads TOML as people save it, and reports every mistake with its line.
//
// Decode a file, walk it from [Document.Root], and collect [Document.Problems] at the end. Asking
// a [Value] for the wrong type records a problem and returns false, so a reader carries on and the
// user sees all mistakes at once. Keys are case-sensitive, and text is brought to Unicode NFC.
package tomlfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

const (
	maxFileBytes = 1 << 20
	maxProblems  = 200
)

// Problem is one mistake in a file. Line counts from 1, and is 0 for the file as a whole.
type Problem struct {
	Line         int
	Message, Fix string
	TooMany      bool // the file has more of something than is allowed, so no one entry is at fault
}

// Document is a decoded file and the problems found in it so far.
type Document struct {
	text     string
	root     Value
	problems []Problem
	reported map[Problem]bool
	reports  int
}

// ReadFile reads a file for [Decode]. It stops just past the size that Decode refuses, so a huge
// or endless file costs nothing.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	return data, errors.Join(err, file.Close())
}

// Decode parses at most 1 MiB of TOML, in UTF-8 or in UTF-16 with a byte order mark, and with any
// line ends. If it cannot, the root does not exist and Problems says why.
func Decode(data []byte) *Document {
	d := &Document{reported: map[Problem]bool{}}
	d.root = Value{doc: d, at: &position{}}
	if len(data) <= maxFileBytes {
		d.text = d.clean(data)
	}
	if max(len(data), len(d.text)) > maxFileBytes {
		d.report(0, "the file is larger than the limit of 1 MiB", "check that it is the right file")
	}
	if len(d.problems) > 0 {
		return d
	}
	positions, refusal := locate(d.text)
	if refusal != nil {
		d.problems = append(d.problems, *refusal)
		return d
	}
	table := map[string]any{}
	if _, err := toml.Decode(d.text, &table); err != nil {
		d.reportSyntax(err)
		return d
	}
	d.root.raw, d.root.at = table, positions
	return d
}

// Root returns the top-level table.
func (d *Document) Root() Value { return d.root }

// Text returns the file as clean UTF-8 with "\n" line ends. Decoding it gives the same document.
func (d *Document) Text() []byte { return []byte(d.text) }

// Problems returns what has been found so far, by line. After 200, a last one says there are more.
func (d *Document) Problems() []Problem {
	problems := slices.Clone(d.problems)
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	if d.saturated() {
		problems = append(problems, Problem{Message: fmt.Sprintf("there are more than %d mistakes", maxProblems), Fix: "mend these and check again", TooMany: true})
	}
	return problems
}

func (d *Document) saturated() bool { return d.reports > maxProblems }

func (d *Document) report(line int, message, fix string) {
	d.add(Problem{Line: line, Message: message, Fix: fix})
}

func (d *Document) add(problem Problem) {
	// Repeats count too: each may have cost its reader a search for a suggestion.
	if d.reports++; !d.saturated() && !d.reported[problem] {
		d.reported[problem] = true
		d.problems = append(d.problems, problem)
	}
}

// syntaxFixes maps a piece of the parser's message to advice.
var syntaxFixes = [][2]string{
	{"got '`'", "remove the ``` lines that came with the pasted text"},
	{"escape", `put text with backslashes in single quotes, as in 'C:\data'`},
	{"hexadecimal digits", `put text with backslashes in single quotes, as in 'C:\data'`},
	{"already", "give each key and [table] once; an entry of a list takes double brackets, as in [[queue]]"},
	{"newlines", "close the text with a straight quote on the same line"},
	{"expected value", "put text in double quotes"},
	{"top-level item to end", "put text, and numbers with units, in double quotes, and give each key its own line"},
	{"table name", `put a name with other characters than A-Z, 0-9, - and _ in quotes, as in [site."zürich"]`},
	{"'='", `write key = value, with unusual keys in quotes; comments start with #`},
	{"comma", "put a comma between items, and close each bracket"},
}

func (d *Document) reportSyntax(err error) {
	line, message, fix := 0, err.Error(), "check the quotes, commas and brackets here"
	var parseError toml.ParseError
	var before string // on the line
	if errors.As(err, &parseError) {
		message = parseError.Message
		// The parser's own line is one too far when the offending character is the line end.
		start := min(max(parseError.Position.Start, 0), len(d.text))
		line = 1 + strings.Count(d.text[:start], "\n")
		before = d.text[strings.LastIndexByte(d.text[:start], '\n')+1 : start]
	}
	for _, pair := range syntaxFixes {
		if strings.Contains(message, pair[0]) {
			fix = pair[1]
			break
		}
	}
	if strings.Contains(strings.ToLower(before), "password") {
		message = "the line cannot be read" // the parser's words would quote it
	}
	d.report(line, "not valid TOML: "+printable(strings.TrimSuffix(message, "."), 200), fix)
}
