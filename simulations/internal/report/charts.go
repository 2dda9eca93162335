package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// A chart stretches to any width, so positions across it are percentages, and heights are pixels.
const (
	plotLeft, plotRight = 0.0, 100.0
	plotTop, plotBottom = 10.0, 170.0
	maxTimelineRows     = 60
	backlogSeries       = 5
	latencyBuckets      = 160
)

type tick struct {
	At    float64
	Label string
}

type series struct {
	Name, Path string
	Colour     int
}

type chart struct {
	Title  string
	Area   bool
	Series []series
	Levels []tick
}

// bar is one fault on the timeline.
type bar struct {
	X, Width     float64
	Name, Timing string
	Colour       int
}

func (r *Result) x(seconds float64) float64 {
	return math.Round((plotLeft+(plotRight-plotLeft)*min(1, seconds/r.Duration.Seconds()))*100) / 100
}

func y(share float64) float64 { return math.Round((plotBottom-(plotBottom-plotTop)*share)*10) / 10 }

func (r *Result) timeTicks() []tick {
	total := r.Duration.Seconds()
	steps := []float64{1, 2, 5, 10, 30, minute, 2 * minute, 5 * minute, 10 * minute, 30 * minute, hour, 2 * hour, 4 * hour, 12 * hour, day, 2 * day, 7 * day, 30 * day, 90 * day, year}
	step := steps[max(0, slices.IndexFunc(steps, func(step float64) bool { return total/step <= 10 }))]
	var ticks []tick
	for at := 0.0; at <= total; at += step {
		ticks = append(ticks, tick{r.x(at), Seconds(at)})
	}
	return ticks
}

var faultColours = map[string]int{
	"crash": 3, "power_cut": 3, "pause": 3, "wipe": 3, "fill_disk": 3, "hang_disk": 3, "damage": 3, "fail_fsync": 3,
	"stop_consumer": 4, "delete_queue": 4, "apply": 2, "replay_parked": 2,
}

func (r *Result) timeline() []bar {
	var bars []bar
	for _, fault := range r.Faults[:min(len(r.Faults), maxTimelineRows)] {
		end := r.Duration.Seconds()
		if fault.EndSeconds != nil {
			end = *fault.EndSeconds
		}
		start := r.x(fault.StartSeconds)
		bars = append(bars, bar{
			X: start, Width: math.Round((r.x(end)-start)*100) / 100, Colour: cmp.Or(faultColours[fault.Kind], 1),
			Name: strings.ReplaceAll(fault.Kind, "_", " ") + " " + fault.Subject, Timing: fault.timing(),
		})
	}
	return bars
}

// timing says when a fault struck, for how long, and how long its effects took to pass.
func (f Fault) timing() string {
	text := "at " + Seconds(f.StartSeconds)
	switch {
	case f.SpreadSeconds != nil:
		return text + ", spread in " + Seconds(*f.SpreadSeconds)
	case f.EndSeconds == nil:
		return text + ", to the end"
	case *f.EndSeconds > f.StartSeconds:
		text += " for " + Seconds(*f.EndSeconds-f.StartSeconds)
	}
	if f.DrainSeconds != nil {
		text += ", drained in " + Seconds(*f.DrainSeconds)
	}
	return text
}

// backlogChart stacks the sites with the largest backlogs, and the rest as one.
func (r *Result) backlogChart() chart {
	var order []int
	for i, site := range r.Sites {
		if site.PeakBacklogMessages > 0 {
			order = append(order, i)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(r.Sites[b].PeakBacklogMessages, r.Sites[a].PeakBacklogMessages) })
	stacked := func(sample Sample, sites []int) (total float64) {
		for _, site := range sites {
			total += float64(sample.Messages[site])
		}
		return total
	}
	peak := 4.0
	for _, sample := range r.Backlogs {
		peak = max(peak, stacked(sample, order))
	}
	c := chart{Title: "Messages waiting for another site", Area: true}
	step := roundUp(peak / 4)
	top := math.Ceil(peak/step) * step
	for level := 0.0; level <= top; level += step {
		c.Levels = append(c.Levels, tick{y(level / top), spellCount(int64(level))})
	}
	for n := min(len(order), backlogSeries+1); n > 0; n-- {
		s, sites := series{Name: r.Sites[order[n-1]].Name, Colour: n - 1}, order[:n]
		if n > backlogSeries && len(order) > n {
			s.Name, sites = fmt.Sprintf("%d other sites", len(order)-backlogSeries), order
		}
		path, last := fmt.Appendf(nil, "M%g %g", plotLeft, plotBottom), plotLeft
		for _, sample := range r.Backlogs {
			last = r.x(sample.At.Seconds())
			path = fmt.Appendf(path, "L%g %g", last, y(stacked(sample, sites)/top))
		}
		s.Path = fmt.Sprintf("%sL%g %gZ", path, last, plotBottom)
		c.Series = append(c.Series, s)
	}
	return c
}

// roundUp returns the next of 1, 2, 5, 10, 20 and so on.
func roundUp(value float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(value)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= value {
			return factor * power
		}
	}
	return 10 * power
}

func (r *Result) latencyChart() chart {
	c := chart{Title: "Time from publish to delivery, by when it was published"}
	if len(r.Deliveries) == 0 {
		return c
	}
	levels := []float64{0.001, 0.01, 0.1, 1, 10, minute, 10 * minute, hour, 6 * hour, day, 7 * day, 60 * day, 2 * year}
	buckets, width, slowest := make([][]float64, latencyBuckets), r.Duration.Seconds()/latencyBuckets, 1.0
	for _, delivery := range r.Deliveries {
		i, seconds := min(int(delivery.Sent.Seconds()/width), latencyBuckets-1), (delivery.At - delivery.Sent).Seconds()
		buckets[i], slowest = append(buckets[i], max(seconds, levels[0])), max(slowest, seconds)
	}
	for len(levels) > 2 && levels[len(levels)-2] >= slowest {
		levels = levels[:len(levels)-1]
	}
	height := func(seconds float64) float64 {
		return y(math.Log(seconds/levels[0]) / math.Log(levels[len(levels)-1]/levels[0]))
	}
	for _, level := range levels {
		if len(c.Levels) == 0 || c.Levels[len(c.Levels)-1].At-height(level) >= 12 {
			c.Levels = append(c.Levels, tick{height(level), Seconds(level)})
		}
	}
	for _, line := range []struct {
		series
		share float64
	}{{series{Name: "slowest", Colour: 3}, 1}, {series{Name: "median"}, 0.5}, {series{Name: "fastest", Colour: 2}, 0}} {
		var path []byte
		for i, bucket := range buckets {
			if slices.Sort(bucket); len(bucket) > 0 {
				path = fmt.Appendf(path, "L%g %gh0", r.x((float64(i)+0.5)*width), height(quantile(bucket, line.share)))
			}
		}
		line.Path = "M" + string(path[1:])
		c.Series = append(c.Series, line.series)
	}
	return c
}
