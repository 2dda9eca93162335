package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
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

// forecaster asks the oracle once for each kind of message and each version, and numbers the ways that it hears of.
type forecaster struct {
	*history
	forecasts  map[forecastKey]*forecast
	ways       map[*oracle.End]int
	wayNames   map[string]int
	adoptions  map[string][]journal.Adoption // by site
	rejectedAt map[*oracle.Publish][]oracle.Place
}

func newForecaster(past *history) *forecaster {
	fc := &forecaster{history: past, forecasts: map[forecastKey]*forecast{}, ways: map[*oracle.End]int{}, wayNames: map[string]int{}, adoptions: map[string][]journal.Adoption{}}
	for _, adoption := range past.Adoptions {
		fc.adoptions[adoption.Site] = append(fc.adoptions[adoption.Site], adoption)
	}
	return fc
}

func (fc *forecaster) forecast(id, version int) (*forecast, error) {
	key := forecastKey{fc.Messages[id].Publish, version}
	if known := fc.forecasts[key]; known != nil {
		return known, nil
	}
	publish := *key.publish
	publish.RejectedAt = fc.rejectedAt[key.publish]
	expectation, err := fc.Versions[version].Oracle.Expect(publish)
	if err != nil {
		return nil, fmt.Errorf("cannot judge %s: %w", fc.describe(id), err)
	}
	f := &forecast{Expectation: expectation, version: version, places: map[oracle.Place]bool{}, dropping: slices.Clone(expectation.Backlogs)}
	if err := fc.addLaterSites(f, id); err != nil {
		return nil, err
	}
	for _, outcome := range expectation.Outcomes {
		for _, target := range outcome {
			for i := range target {
				fc.note(f, &target[i])
			}
		}
	}
	fc.noteDeaths(f)
	fc.forecasts[key] = f
	return f, nil
}

func (fc *forecaster) note(f *forecast, end *oracle.End) {
	f.places[end.Place] = true
	var names []stopName
	for _, stop := range end.Stops {
		names = append(names, nameOf(stop))
		if stop.Limits.Drops() && !slices.Contains(f.dropping, stop) {
			f.dropping = append(f.dropping, stop)
		}
	}
	name := fmt.Sprintf("%#v", names) + rankOf(end)
	if _, known := fc.wayNames[name]; !known {
		fc.wayNames[name] = len(fc.wayNames)
	}
	fc.ways[end] = fc.wayNames[name]
}

// versionsOf returns the versions that the origin may have held when it took the message:
// the one it was last seen with, and those that might have reached it since.
func (fc *forecaster) versionsOf(id int) []int {
	m := &fc.Messages[id]
	held, later := 0, fc.adoptions[m.Publish.Site]
	for ; len(later) > 0 && later[0].At < m.Sent; later = later[1:] {
		held = later[0].Version
	}
	held = fc.listing(m.Publish.Site, held)
	versions := []int{held}
	for version := range fc.Versions {
		adoptedLater := false
		for _, adoption := range later {
			adoptedLater = adoptedLater || adoption.Version == version && version > 0
		}
		if version != held && fc.Versions[version].Oracle.HasSite(m.Publish.Site) && fc.Versions[version].Applied <= m.Confirmed && (version > held || adoptedLater) {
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
		if f, err := c.forecaster.forecast(id, version); err == nil && c.Versions[version].Applied <= by && f.places[queue] == leadsThere {
			return true
		}
	}
	return false
}
