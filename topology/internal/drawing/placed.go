package drawing

// Placed is a panel with its geometry, for a page that draws it itself.
type Placed struct {
	Title   string       `json:"title"`
	ViewBox [4]float64   `json:"view_box"`
	Legend  []string     `json:"legend"`
	Boxes   []PlacedBox  `json:"boxes"`
	Edges   []PlacedEdge `json:"edges"`
}

// PlacedBox has the lines of text that fit its frame, which is x, y, width and height.
type PlacedBox struct {
	Sites  []string   `json:"sites"`
	Names  []string   `json:"names"`
	Notes  []string   `json:"notes"`
	Strong bool       `json:"strong"`
	Frame  [4]float64 `json:"frame"`
}

// PlacedEdge follows a cubic Bézier curve, and has a spot for its label.
type PlacedEdge struct {
	From     int           `json:"from"`
	To       int           `json:"to"`
	Style    int           `json:"style"`
	BothWays bool          `json:"both_ways"`
	Lanes    []string      `json:"lanes"`
	Curve    [4][2]float64 `json:"curve"`
	Label    [2]float64    `json:"label"`
}

// Place lays a panel out as SVG does. The panel needs a box.
func Place(panel Panel) Placed {
	s := measure(panel)
	placed := Placed{
		Title: panel.Title, Legend: append([]string{}, panel.Legend...), Edges: []PlacedEdge{},
		ViewBox: [4]float64{s.low.x - margin, s.low.y - margin, s.high.x - s.low.x + 2*margin, s.high.y - s.low.y + 2*margin},
	}
	for i, box := range panel.Boxes {
		names, notes := box.lines()
		f := s.frames[i]
		frame := [4]float64{f.centre.x - f.half.x, f.centre.y - f.half.y, 2 * f.half.x, 2 * f.half.y}
		placed.Boxes = append(placed.Boxes, PlacedBox{box.Sites, names, append([]string{}, notes...), box.Strong, frame})
	}
	for i, spot := range badges(s.curves) {
		edge := panel.Edges[i]
		drawn := PlacedEdge{From: edge.From, To: edge.To, Style: edge.Style, BothWays: edge.BothWays, Lanes: panel.Lanes[edge.Style], Label: [2]float64{spot.x, spot.y}}
		for j, p := range s.curves[i] {
			drawn.Curve[j] = [2]float64{p.x, p.y}
		}
		placed.Edges = append(placed.Edges, drawn)
	}
	return placed
}
