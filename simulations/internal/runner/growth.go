package runner

import "time"

// shortestRise keeps messages in flight from being taken for a growing backlog.
const shortestRise = 10 * time.Second

// reading is a backlog's size, and that of whatever fills along with it.
type reading struct {
	at                       time.Duration
	backlogBytes, usageBytes int64
}

// growth finds the largest steady rise of a backlog, and how fast usage grew during it.
type growth struct {
	start, last    reading
	rises          int
	largestBytes   int64
	peakBytes      int64
	bytesPerSecond float64
}

func (g *growth) add(now reading) {
	g.peakBytes = max(g.peakBytes, now.backlogBytes)
	switch rise := now.backlogBytes - g.start.backlogBytes; {
	case now.backlogBytes < g.last.backlogBytes || now.backlogBytes == 0:
		g.start, g.rises = now, 0
	case now.backlogBytes > g.last.backlogBytes:
		if g.rises++; g.rises > 2 && rise > g.largestBytes && now.at-g.start.at >= shortestRise {
			g.largestBytes = rise
			g.bytesPerSecond = float64(max(rise, now.usageBytes-g.start.usageBytes)) / (now.at - g.start.at).Seconds()
		}
	}
	g.last = now
}
