package drawing

import (
	"fmt"
	"html"
	"math"
	"strings"
)

const (
	margin       = 24.0
	legendHeight = 21.0
	minWidth     = 560.0

	styleSheet = `text{font-family:system-ui,"Segoe UI",Helvetica,Arial,sans-serif;font-size:12px;fill:#475569}` +
		`.title{font-size:22px;font-weight:700;fill:#0f172a}.heading{font-size:15px;font-weight:700;fill:#0f172a}` +
		`.name{font-family:ui-monospace,Menlo,Consolas,"DejaVu Sans Mono",monospace;font-size:13px;font-weight:700;fill:#0f172a;text-anchor:middle}` +
		`.note{text-anchor:middle}.badge{font-size:10px;font-weight:700;fill:#fff;text-anchor:middle}` +
		`.panel{fill:#f8fafc;stroke:#e2e8f0}.box{stroke:#94a3b8}.edge{fill:none;stroke-width:1.7}`
)

type canvas struct{ out []byte }

func (c *canvas) add(format string, args ...any) {
	c.out = append(fmt.Appendf(c.out, format, args...), '\n')
}

func (c *canvas) text(class string, at point, text string) {
	c.add(`<text class="%s" x="%.1f" y="%.1f">%s</text>`, class, at.x, at.y, escape(text))
}

func escape(text string) string { return html.EscapeString(fit(text, maxCaptionCells)) }

// sheet is a panel that has been laid out and measured.
type sheet struct {
	*layout
	curves    []curve
	low, high point
}

func measure(panel Panel) sheet {
	s := sheet{layout: lay(panel), low: point{math.Inf(1), math.Inf(1)}, high: point{math.Inf(-1), math.Inf(-1)}}
	s.curves = s.layout.curves()
	include := func(centre, half point) {
		s.low = point{min(s.low.x, centre.x-half.x), min(s.low.y, centre.y-half.y)}
		s.high = point{max(s.high.x, centre.x+half.x), max(s.high.y, centre.y+half.y)}
	}
	for _, f := range s.frames {
		include(f.centre, f.half)
	}
	for _, c := range s.curves {
		include(c.at(0.5), point{badgeRadius, badgeRadius})
	}
	return s
}

func (s sheet) headHeight() float64 { return 50 + legendHeight*float64(len(s.Legend)) }
func (s sheet) height() float64     { return s.headHeight() + s.high.y - s.low.y + margin }

func (s sheet) width() float64 {
	width := max(s.high.x-s.low.x, float64(min(cells(s.Title), maxCaptionCells))*10)
	for _, caption := range s.Legend {
		width = max(width, 44+float64(min(cells(caption), maxCaptionCells))*noteCellWidth)
	}
	return width + 2*margin
}

// SVG draws the picture, with its panels one below the other. Every panel needs a box.
func SVG(picture Picture) []byte {
	const top = 76.0
	sheets := make([]sheet, len(picture.Panels))
	width, height := max(minWidth, float64(min(cells(picture.Title), maxCaptionCells))*14), top
	for i, panel := range picture.Panels {
		sheets[i] = measure(panel)
		width, height = max(width, sheets[i].width()), height+sheets[i].height()+margin
	}
	var c canvas
	c.add(`<svg xmlns="http://www.w3.org/2000/svg" width="%.0[1]f" height="%.0[2]f" viewBox="0 0 %.0[1]f %.0[2]f" role="img">`, width+2*margin, height)
	c.add(`<title>%s</title><style>%s</style><defs>`, escape(picture.Title), styleSheet)
	for i, fill := range palette {
		c.add(`<marker id="arrow%d" viewBox="0 0 10 10" refX="8" refY="5" markerWidth="6" markerHeight="6" orient="auto-start-reverse">`+
			`<path d="M0 0L10 5L0 10z" fill="%s"/></marker>`, i, fill)
	}
	c.add(`</defs><rect width="100%%" height="100%%" fill="#fff"/>`)
	c.text("title", point{margin, 38}, picture.Title)
	c.text("subtitle", point{margin, 58}, picture.Subtitle)
	y := top
	for _, s := range sheets {
		c.add(`<g transform="translate(%.1f %.1f)">`, margin, y)
		c.panel(s, width)
		c.add(`</g>`)
		y += s.height() + margin
	}
	c.add(`</svg>`)
	return c.out
}

func (c *canvas) panel(s sheet, width float64) {
	c.add(`<rect class="panel" width="%.1f" height="%.1f" rx="10"/>`, width, s.height())
	c.text("heading", point{margin, 28}, s.Title)
	// Numbers tell the styles apart for those who cannot tell the colours.
	numbered := len(s.Legend) > 1
	for style, caption := range s.Legend {
		y := 48 + legendHeight*float64(style)
		c.add(`<path class="edge" d="M%.1f %.1fh34" stroke="%s"/>`, margin, y, colour(style))
		if numbered {
			c.badge(point{margin + 17, y}, style)
		}
		c.text("caption", point{margin + 44, y + 4}, caption)
	}
	c.add(`<g transform="translate(%.1f %.1f)">`, (width-s.low.x-s.high.x)/2, s.headHeight()-s.low.y)
	for i, edge := range s.Edges {
		end := fmt.Sprintf(` marker-end="url(#arrow%d)"`, edge.Style%len(palette))
		p := s.curves[i]
		c.add(`<path class="edge" d="M%.1f %.1fC%.1f %.1f %.1f %.1f %.1f %.1f" stroke="%s"%s/>`, p[0].x, p[0].y, p[1].x, p[1].y, p[2].x, p[2].y, p[3].x, p[3].y,
			colour(edge.Style), s.arrow(edge, "", end, end+strings.Replace(end, "-end", "-start", 1)))
	}
	for i, box := range s.Boxes {
		c.box(box, s.frames[i])
	}
	if numbered {
		for i, spot := range badges(s.curves) {
			c.badge(spot, s.Edges[i].Style)
		}
	}
	c.add(`</g>`)
}

func (c *canvas) badge(at point, style int) {
	c.add(`<circle cx="%.1f" cy="%.1f" r="%.0f" fill="%s"/>`, at.x, at.y, badgeRadius, colour(style))
	c.text("badge", at.plus(point{0, 3.5}), fmt.Sprint(style+1))
}

func (c *canvas) box(box Box, f frame) {
	c.add(`<g><title>%s</title>`, html.EscapeString(box.tooltip()))
	offsets := []float64{0}
	if len(box.Sites) > 1 {
		offsets = []float64{6, 3, 0} // a stack of cards
	}
	for _, offset := range offsets {
		c.add(`<rect class="box" x="%.1f" y="%.1f" width="%.1f" height="%.1f" rx="7" fill="%s"/>`,
			f.centre.x-f.half.x+offset, f.centre.y-f.half.y+offset, 2*(f.half.x-offset), 2*f.half.y, box.fill())
	}
	names, notes := box.lines()
	at := f.centre.plus(point{0, 4.5 - float64(len(names)+len(notes)-1)*lineHeight/2})
	for i, line := range append(names, notes...) {
		class := "note"
		if i < len(names) {
			class = "name"
		}
		c.text(class, at.plus(point{0, float64(i) * lineHeight}), line)
	}
	c.add(`</g>`)
}
