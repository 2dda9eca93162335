package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

type forecastKey struct {
	publish *oracle.Publish
	version int
}

// forecast is the oracle's word on one kind of message under one topology version.
type forecast struct {
	*oracle.Expectation
	version   int
	places    map[oracle.Place]bool // every queue that it may reach
	revisited map[oracle.Place]bool // those that it may enter more than once
	dropping  []oracle.Stop         // every stop that may give it up
}

// stopName identifies a stop whatever its limits, which differ between versions.
type stopName struct {
	site, lane, to string
	queue          oracle.Place
}

func nameOf(stop oracle.Stop) stopName { return stopName{stop.Site, stop.Lane, stop.To, stop.Queue} }

// route is what keeps order: one publisher's messages on one way to one queue.
type route struct{ publisher, way int }

func (c *checker) forecast(id, version int) (*forecast, error) {
	key := forecastKey{c.Messages[id].Publish, version}
	if known := c.forecasts[key]; known != nil {
		return known, nil
	}
	publish := *key.publish
	publish.RejectedAt = c.rejectedAt[key.publish]
	expectation, err := c.Versions[version].Oracle.Expect(publish)
	if err != nil {
		return nil, fmt.Errorf("cannot judge %s: %w", c.describe(id), err)
	}
	f := &forecast{Expectation: expectation, version: version, places: map[oracle.Place]bool{}, dropping: slices.Clone(expectation.Backlogs)}
	if err := c.addLaterSites(f, id); err != nil {
		return nil, err
	}
	for _, outcome := range expectation.Outcomes {
		for _, target := range outcome {
			for i := range target {
				c.note(f, &target[i])
			}
		}
	}
	c.noteDeaths(f)
	c.forecasts[key] = f
	return f, nil
}

func (c *checker) note(f *forecast, end *oracle.End) {
	f.places[end.Place] = true
	var names []stopName
	for _, stop := range end.Stops {
		names = append(names, nameOf(stop))
		if stop.Limits.Drops() && !slices.Contains(f.dropping, stop) {
			f.dropping = append(f.dropping, stop)
		}
	}
	name := fmt.Sprintf("%#v", names) + rankOf(end)
	if _, known := c.wayNames[name]; !known {
		c.wayNames[name] = len(c.wayNames)
	}
	c.ways[end] = c.wayNames[name]
}

// versionsOf returns the versions that the origin may have held when it took the message:
// the one it was last seen with, and those that might have reached it since.
func (c *checker) versionsOf(id int) []int {
	m := &c.Messages[id]
	held, later := 0, c.adoptions[m.Publish.Site]
	for ; len(later) > 0 && later[0].At < m.Sent; later = later[1:] {
		held = later[0].Version
	}
	held = c.listing(m.Publish.Site, held)
	versions := []int{held}
	for version := range c.Versions {
		adoptedLater := false
		for _, adoption := range later {
			adoptedLater = adoptedLater || adoption.Version == version && version > 0
		}
		if version != held && c.Versions[version].Oracle.HasSite(m.Publish.Site) && c.Versions[version].Applied <= m.Confirmed && (version > held || adoptedLater) {
			versions = append(versions, version)
		}
	}
	return versions
}

// laterVersionSays reports whether a version applied by the given time, other than
// the message's own, does or does not lead it to the queue.
func (c *checker) laterVersionSays(id int, by time.Duration, queue oracle.Place, leadsThere bool) bool {
	for version := c.messages[id].forecast.version + 1; version < len(c.Versions); version++ {
		if !c.Versions[version].Oracle.HasSite(c.Messages[id].Publish.Site) {
			continue
		}
		if f, err := c.forecast(id, version); err == nil && c.Versions[version].Applied <= by && f.places[queue] == leadsThere {
			return true
		}
	}
	return false
}
