package drawing

import (
	"cmp"
	"math"
	"slices"
)

const (
	cellWidth     = 7.9 // of a letter in the monospaced names
	noteCellWidth = 6.8
	lineHeight    = 17.0
	boxPadding    = 11.0
	columnGap     = 130.0
	rowGap        = 22.0
	loopRoom      = 30.0
	maxColumns    = 5
	maxOnEllipse  = 12
)

type point struct{ x, y float64 }

func (p point) plus(q point) point        { return point{p.x + q.x, p.y + q.y} }
func (p point) minus(q point) point       { return point{p.x - q.x, p.y - q.y} }
func (p point) times(scale float64) point { return point{p.x * scale, p.y * scale} }
func (p point) length() float64           { return math.Hypot(p.x, p.y) }

// frame is a box's place.
type frame struct {
	centre, half point
	loops        int // edges from the box to itself, which are drawn above it
}

func (f frame) height() float64 { return 2*f.half.y + min(float64(f.loops), 1)*loopRoom }

// layout places a panel's boxes: on an ellipse if they are few and form cycles, else in columns
// by distance from the sources or from the busiest box.
type layout struct {
	Panel
	frames     []frame
	neighbours [][]int
	round      bool
	middleX    float64
}

func lay(panel Panel) *layout {
	l := &layout{Panel: panel, frames: make([]frame, len(panel.Boxes)), neighbours: make([][]int, len(panel.Boxes))}
	for i, box := range panel.Boxes {
		names, notes := box.lines()
		width := 70.0
		for _, name := range names {
			width = max(width, float64(cells(name))*cellWidth)
		}
		for _, note := range notes {
			width = max(width, float64(cells(note))*noteCellWidth)
		}
		l.frames[i].half = point{width/2 + boxPadding, float64(len(names)+len(notes))*lineHeight/2 + boxPadding - 3}
	}
	for _, edge := range panel.Edges {
		if edge.From == edge.To {
			l.frames[edge.From].loops++
			continue
		}
		l.neighbours[edge.From] = append(l.neighbours[edge.From], edge.To)
		l.neighbours[edge.To] = append(l.neighbours[edge.To], edge.From)
	}
	columns, depth := l.columns()
	l.round = len(l.Boxes) <= maxOnEllipse && slices.ContainsFunc(l.Edges, func(e Edge) bool {
		return e.From != e.To && depth[e.From] == depth[e.To]
	})
	if l.round {
		l.placeOnEllipse(columns[0][0])
	} else {
		l.placeInColumns(columns)
	}
	return l
}

// columns sorts the boxes by distance from the roots. Breadth first keeps siblings together, and
// makes every edge end in its own column or the next.
func (l *layout) columns() (columns [][]int, depth []int) {
	entered := make([]bool, len(l.Boxes))
	for _, edge := range l.Edges {
		if edge.From != edge.To {
			entered[edge.To], entered[edge.From] = true, entered[edge.From] || edge.BothWays
		}
	}
	var sources []int
	for box := range l.Boxes {
		if l.Directed && !entered[box] {
			sources = append(sources, box)
		}
	}
	depth = slices.Repeat([]int{-1}, len(l.Boxes))
	explore := func(level []int) {
		for _, box := range level {
			depth[box] = 0
		}
		for d := 0; len(level) > 0; d++ {
			if d == len(columns) {
				columns = append(columns, nil)
			}
			columns[d] = append(columns[d], level...)
			var next []int
			for _, box := range level {
				for _, neighbour := range l.neighbours[box] {
					if depth[neighbour] < 0 {
						depth[neighbour], next = d+1, append(next, neighbour)
					}
				}
			}
			level = next
		}
	}
	explore(sources)
	for _, box := range l.busiestFirst() {
		if depth[box] < 0 {
			explore([]int{box})
		}
	}
	return columns, depth
}

// busiestFirst ranks boxes by their neighbours that lead further, which finds a tree's trunk.
func (l *layout) busiestFirst() []int {
	order, score := make([]int, len(l.Boxes)), make([]int, len(l.Boxes))
	for box := range order {
		order[box] = box
		for _, neighbour := range l.neighbours[box] {
			if score[box]++; len(l.neighbours[neighbour]) > 1 {
				score[box] += len(l.Boxes)
			}
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(score[b], score[a]) })
	return order
}

func (l *layout) largest() (size point) {
	for _, f := range l.frames {
		size = point{max(size.x, 2*f.half.x), max(size.y, f.height())}
	}
	return size
}

func (l *layout) placeOnEllipse(first int) {
	// Depth first puts neighbours side by side, so a ring has no crossings.
	var order []int
	var follow func(box int)
	follow = func(box int) {
		if !slices.Contains(order, box) {
			order = append(order, box)
			for _, neighbour := range l.neighbours[box] {
				follow(neighbour)
			}
		}
	}
	follow(first)
	for box := range l.Boxes {
		follow(box)
	}
	step, size := 2*math.Pi/float64(len(order)), l.largest()
	scale := 0.62 / math.Sin(step/2)
	for i, box := range order {
		sin, cos := math.Sincos(math.Pi + step*float64(i))
		l.frames[box].centre = point{cos * scale * (size.x + 90), sin * scale * (size.y + 55)}
	}
}

// placeInColumns winds a long graph to and fro in bands, so that a ring of hundreds stays a page wide.
func (l *layout) placeInColumns(columns [][]int) {
	across := min(len(columns), maxColumns)
	slotOf := func(column int) int {
		if (column/across)%2 == 1 {
			return across - 1 - column%across
		}
		return column % across
	}
	halfWidths, centres := make([]float64, across), make([]float64, across)
	heights := make([]float64, len(columns))
	for c, column := range columns {
		for _, box := range column {
			halfWidths[slotOf(c)] = max(halfWidths[slotOf(c)], l.frames[box].half.x)
			heights[c] += l.frames[box].height() + rowGap
		}
	}
	for slot := 1; slot < across; slot++ {
		centres[slot] = centres[slot-1] + halfWidths[slot-1] + columnGap + halfWidths[slot]
		l.middleX = centres[slot] / 2
	}
	top := 0.0
	for first := 0; first < len(columns); first += across {
		last := min(first+across, len(columns))
		bandHeight := slices.Max(heights[first:last])
		for c := first; c < last; c++ {
			spare := (bandHeight - heights[c]) / float64(len(columns[c]))
			y := top + spare/2
			for _, box := range columns[c] {
				f := &l.frames[box]
				f.half.x = halfWidths[slotOf(c)]
				f.centre = point{centres[slotOf(c)], y + f.height() - f.half.y}
				y += f.height() + rowGap + spare
			}
		}
		top += bandHeight + rowGap
	}
}
