package drawing

import (
	"fmt"
	"strings"
	"unicode"
)

const (
	maxCaptionCells    = 110
	maxDotTooltipCells = 4000 // Graphviz refuses strings of more than 16 KiB
)

var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;", "\n", `\n`)

func dotText(lines ...string) string {
	return `"` + dotEscapes.Replace(strings.Join(lines, "\n")) + `"`
}

// Dot writes the picture for Graphviz, with a cluster for each panel.
func Dot(picture Picture) []byte {
	title := dotText(fit(picture.Title, maxCaptionCells))
	out := fmt.Appendf(nil, "digraph %s {\n  label=%s; labelloc=t; rankdir=LR; fontname=Helvetica;\n", title, title)
	out = append(out, "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, color=\"#94a3b8\"];\n  edge [fontname=Helvetica, fontsize=10];\n"...)
	for p, panel := range picture.Panels {
		out = fmt.Appendf(out, "  subgraph cluster_%d {\n    label=%s; color=\"#cbd5e1\";\n", p, dotText(fit(panel.Title, maxCaptionCells)))
		for i, box := range panel.Boxes {
			names, notes := box.lines()
			out = fmt.Appendf(out, "    p%d_%d [label=%s, tooltip=%s, fillcolor=%q];\n", p, i,
				dotText(append(names, notes...)...), dotText(fit(box.tooltip(), maxDotTooltipCells)), box.fill())
		}
		for _, edge := range panel.Edges {
			out = fmt.Appendf(out, "    p%d_%d -> p%d_%d [label=%s, color=%q, dir=%s];\n", p, edge.From, p, edge.To,
				dotText(fit(panel.Legend[edge.Style], maxCaptionCells)), colour(edge.Style), panel.arrow(edge, "none", "forward", "both"))
		}
		out = append(out, "  }\n"...)
	}
	return append(out, "}\n"...)
}

// Mermaid writes the picture as a Mermaid flowchart, with a subgraph for each panel.
func Mermaid(picture Picture) []byte {
	out := []byte("flowchart LR\n")
	for p, panel := range picture.Panels {
		out = fmt.Appendf(out, "  subgraph panel%d[%s]\n    direction LR\n", p, mermaidText(panel.Title))
		for i, box := range panel.Boxes {
			names, notes := box.lines()
			out = fmt.Appendf(out, "    p%d_%d(%s)\n", p, i, mermaidText(append(names, notes...)...))
			if len(box.Sites) > 1 {
				out = fmt.Appendf(out, "    %%%% %s\n", mermaidEscape(box.tooltip()))
			}
		}
		for _, edge := range panel.Edges {
			out = fmt.Appendf(out, "    p%d_%d %s|%s| p%d_%d\n", p, edge.From, panel.arrow(edge, "---", "-->", "<-->"),
				mermaidText(panel.Legend[edge.Style]), p, edge.To)
		}
		out = append(out, "  end\n"...)
	}
	return out
}

func mermaidText(lines ...string) string {
	escaped := make([]string, len(lines))
	for i, line := range lines {
		escaped[i] = mermaidEscape(fit(line, maxCaptionCells))
	}
	return `"` + strings.Join(escaped, "<br>") + `"`
}

// mermaidEscape writes all but the plainest characters as entities, since Mermaid reads HTML,
// Markdown and directives even within quotes.
func mermaidEscape(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r > unicode.MaxASCII || unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" -.,", r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "#%d;", r)
		}
	}
	return out.String()
}

func (p Panel) arrow(edge Edge, none, forward, both string) string {
	switch {
	case !p.Directed:
		return none
	case edge.BothWays:
		return both
	}
	return forward
}

func (b Box) fill() string {
	if b.Strong {
		return "#e0ecff"
	}
	return "#ffffff"
}
