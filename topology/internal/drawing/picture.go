// Package drawing lays out panels of boxes and edges, and writes them as SVG, Graphviz or Mermaid.
// Any text is safe to pass in: each format escapes it.
package drawing

import (
	"fmt"
	"math"
	"strings"
	"unicode"

	"golang.org/x/text/width"

	"github.com/ferrymq/ferry/topology/internal/naming"
)

// Picture is a titled series of panels.
type Picture struct {
	Title, Subtitle string
	Panels          []Panel
}

// Panel is one graph. Legend has a caption for each style of edge.
type Panel struct {
	Title    string
	Directed bool
	Boxes    []Box
	Edges    []Edge
	Legend   []string
	Lanes    map[int][]string // by style: the lanes that carry its edges
}

// Box stands for one site or several. It shows them as ranges, and lists each in its tooltip.
type Box struct {
	Sites  []string
	Notes  []string
	Strong bool
}

// Edge joins two boxes, by index. One from a box to itself joins the sites within it.
type Edge struct {
	From, To, Style int
	BothWays        bool
}

const (
	maxLineCells = 36
	maxNameLines = 4
	maxNoteLines = 5
)

var palette = []string{"#2563eb", "#d97706", "#059669", "#c026d3", "#dc2626", "#0891b2", "#65a30d", "#7c3aed"}

func colour(style int) string { return palette[style%len(palette)] }

// lines returns the box's text, shortened to fit.
func (b Box) lines() (names, notes []string) {
	for _, name := range naming.Contract(b.Sites) {
		if last := len(names) - 1; last >= 0 && cells(names[last]+", "+name) <= maxLineCells {
			names[last] += ", " + name
		} else {
			names = append(names, name)
		}
	}
	if len(b.Sites) > 1 {
		notes = append(notes, fmt.Sprintf("%d sites", len(b.Sites)))
	}
	return fitLines(names, maxNameLines), fitLines(append(notes, b.Notes...), maxNoteLines)
}

func (b Box) tooltip() string { return fit(strings.Join(b.Sites, ", "), math.MaxInt) }

func fitLines(lines []string, most int) []string {
	if len(lines) > most {
		lines = append(lines[:most-1], "and more")
	}
	for i, line := range lines {
		lines[i] = fit(line, maxLineCells)
	}
	return lines
}

// fit shortens text, and replaces what no format can hold.
func fit(text string, maxCells int) string {
	var out strings.Builder
	for _, r := range text {
		if maxCells -= runeCells(r); maxCells < 0 {
			return out.String() + "…"
		}
		if !unicode.IsGraphic(r) && !unicode.Is(unicode.Join_Control, r) {
			r = unicode.ReplacementChar
		}
		out.WriteRune(r)
	}
	return out.String()
}

// cells estimates the width of text, in ordinary letters.
func cells(text string) (n int) {
	for _, r := range text {
		n += runeCells(r)
	}
	return n
}

func runeCells(r rune) int {
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}
