package drawing

import (
	"math"
	"slices"
)

const (
	edgeGap     = 4.0  // between a box and the end of an edge
	parallelGap = 16.0 // between edges that join the same two boxes
	badgeRadius = 8.0
)

// curve is a cubic Bézier curve.
type curve [4]point

func (c curve) at(t float64) point {
	s := 1 - t
	return c[0].times(s * s * s).plus(c[1].times(3 * s * s * t)).plus(c[2].times(3 * s * t * t)).plus(c[3].times(t * t * t))
}

// curves returns the course of each edge.
func (l *layout) curves() []curve {
	pairOf := func(e Edge) [2]int { return [2]int{min(e.From, e.To), max(e.From, e.To)} }
	total, drawn := map[[2]int]int{}, map[[2]int]int{}
	for _, edge := range l.Edges {
		total[pairOf(edge)]++
	}
	curves := make([]curve, len(l.Edges))
	for i, edge := range l.Edges {
		pair := pairOf(edge)
		a, b := l.frames[pair[0]], l.frames[pair[1]]
		// rank runs from -1/2 to 1/2 over the edges of one pair.
		rank := (float64(drawn[pair])+0.5)/float64(total[pair]) - 0.5
		shift := rank * min(float64(total[pair])*parallelGap, 2*min(a.half.y, b.half.y))
		drawn[pair]++
		switch {
		case edge.From == edge.To:
			curves[i] = loop(a, rank)
		case l.round:
			curves[i] = straight(a, b, shift)
		case a.centre.x == b.centre.x:
			curves[i] = arc(a, b, shift, math.Copysign(1, a.centre.x-l.middleX))
		default:
			curves[i] = sweep(a, b, shift)
		}
		if edge.From != pair[0] {
			slices.Reverse(curves[i][:])
		}
	}
	return curves
}

func loop(f frame, rank float64) curve {
	top := f.centre.plus(point{rank * 2 * f.half.x, -f.half.y - edgeGap - 2})
	return curve{top.plus(point{-16, 0}), top.plus(point{-30, -loopRoom - 4}), top.plus(point{30, -loopRoom - 4}), top.plus(point{16, 0})}
}

func straight(a, b frame, shift float64) curve {
	along := b.centre.minus(a.centre)
	along = along.times(1 / along.length())
	aside := point{-along.y, along.x}.times(shift)
	from, to := a.border(aside, along), b.border(aside, along.times(-1))
	third := to.minus(from).times(1.0 / 3)
	return curve{from, from.plus(third), to.minus(third), to}
}

// border returns where a ray leaves the frame, given its start relative to the centre.
func (f frame) border(start, direction point) point {
	distance := func(half, start, direction float64) float64 {
		return math.Abs((math.Copysign(half+edgeGap+2, direction) - start) / direction)
	}
	return f.centre.plus(start).plus(direction.times(min(distance(f.half.x, start.x, direction.x), distance(f.half.y, start.y, direction.y))))
}

func (f frame) side(sign, shift float64) point {
	return f.centre.plus(point{sign * (f.half.x + edgeGap), shift})
}

// arc joins two boxes of one column round their left or right side.
func arc(a, b frame, shift, sign float64) curve {
	from, to := a.side(sign, shift), b.side(sign, shift)
	bulge := point{sign * min(30+math.Abs(to.y-from.y)/4, columnGap*0.8), 0}
	return curve{from, from.plus(bulge), to.plus(bulge), to}
}

// sweep joins the facing sides of two boxes in neighbouring columns.
func sweep(a, b frame, shift float64) curve {
	sign := math.Copysign(1, b.centre.x-a.centre.x)
	from, to := a.side(sign, shift), b.side(-sign, shift)
	pull := point{(to.x - from.x) / 2, 0}
	return curve{from, from.plus(pull), to.minus(pull), to}
}

// badges finds a spot on each curve for its number, clear of the other numbers where it can.
func badges(curves []curve) []point {
	type cell [2]int
	taken := map[cell][]point{}
	cellOf := func(p point) cell {
		return cell{int(math.Floor(p.x / (3 * badgeRadius))), int(math.Floor(p.y / (3 * badgeRadius)))}
	}
	crowded := func(p point) bool {
		for i := range 9 {
			near := taken[cell{cellOf(p)[0] + i%3 - 1, cellOf(p)[1] + i/3 - 1}]
			if slices.ContainsFunc(near, func(q point) bool { return p.minus(q).length() < 2*badgeRadius+2 }) {
				return true
			}
		}
		return false
	}
	spots := make([]point, len(curves))
	for i, c := range curves {
		for _, t := range []float64{0.6, 0.4, 0.72, 0.28, 0.82, 0.18, 0.5} {
			if spots[i] = c.at(t); !crowded(spots[i]) {
				taken[cellOf(spots[i])] = append(taken[cellOf(spots[i])], spots[i])
				break
			}
		}
	}
	return spots
}
