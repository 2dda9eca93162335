package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

const (
	columnWidth, labelWidth, barWidth = 460, 200, 140
	lineHeight, margin                = 19, 16

	// The chart has a background of its own, so it stays legible on a page whose theme is not the system's.
	chartHead = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" role="img" font-family="system-ui, sans-serif" font-size="12">
<title>Ferry beside its peers</title>
<style>
.page{fill:#fff} text{fill:#1f2328} .title{font-weight:600;font-size:13px} .ferry{fill:#0969da} .fsync{fill:#6e7781} .none{fill:none;stroke:#6e7781}
@media (prefers-color-scheme:dark){.page{fill:#0d1117} text{fill:#e6edf3} .ferry{fill:#4493f8} .fsync{fill:#9198a1} .none{stroke:#9198a1}}
</style>
<rect class="page" width="100%%" height="100%%" rx="6"/>
`
)

// chart draws a panel of bars, on a scale of its own, for each case that has a peer.
func (all results) chart() string {
	var svg strings.Builder
	bar := func(class string, x, y int, width float64) {
		fmt.Fprintf(&svg, `<rect class="%s" x="%d" y="%d" width="%.1f" height="12" rx="2"/>`, class, x, y-10, width)
	}
	text := func(attributes string, x, y int, words string) {
		fmt.Fprintf(&svg, "<text%s x=\"%d\" y=\"%d\">%s</text>\n", attributes, x, y, html.EscapeString(words))
	}
	top := margin + lineHeight/2
	for i, key := range [][2]string{{"ferry", "Ferry, confirming after fsync"}, {"fsync", "A peer that confirms after fsync"}, {"none", "A peer that does not"}} {
		bar(key[0], margin+i*240, top, 20)
		text("", margin+i*240+26, top, key[1])
	}
	top += 2 * lineHeight

	panels := slices.DeleteFunc(all.cases(), func(figures []figure) bool {
		return !slices.ContainsFunc(figures, func(f figure) bool { return !f.isFerry() })
	})
	for pair := range slices.Chunk(panels, 2) {
		lines := 0
		for column, figures := range pair {
			left, title, full := margin+column*columnWidth, figures[0].Case, max(figures[0].Value, figures[len(figures)-1].Value, 1e-9)
			if figures[0].isTime() {
				title += " (less is better)"
			} else if figures[0].Unit == ofLink {
				full = 100
			}
			text(` class="title"`, left, top, title)
			for i, f := range figures {
				class, y, width := "none", top+(i+1)*lineHeight, max(1, barWidth*f.Value/full)
				if f.isFerry() {
					class = "ferry"
				} else if f.Fsync {
					class = "fsync"
				}
				text(` text-anchor="end"`, left+labelWidth-8, y, f.Broker)
				bar(class, left+labelWidth, y, width)
				text("", left+labelWidth+int(width)+6, y, f.amount())
			}
			lines = max(lines, len(figures))
		}
		top += (lines + 2) * lineHeight
	}
	return fmt.Sprintf(chartHead, 2*columnWidth+margin, top-lineHeight) + svg.String() + "</svg>\n"
}
