package check

import (
	"slices"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// isRetired reports whether a site of the run is not in the last topology. It then runs alone, and keeps its backlogs.
func (h *history) isRetired(site string) bool { return h.ending.Retired[site] }

// isWorkForRetired reports whether a message that was on its way to a retired site must go elsewhere or be parked.
// A federated copy was for that site alone, and is let go.
func (h *history) isWorkForRetired(end *oracle.End) bool {
	return h.isRetired(end.Place.Site) && isWork(*end)
}

// wasRerouted reports whether two arrivals are work that a site had taken before it was retired,
// and the same work at the site that its origin, with no word of that, has sent it to since.
func (h *history) wasRerouted(a, b *journal.Arrival) bool {
	if h.isRetired(a.Place.Site) {
		a, b = b, a
	}
	return h.isRetired(b.Place.Site) && a.Place != b.Place && slices.ContainsFunc(h.Versions[1:], func(v journal.Version) bool {
		return !v.Oracle.HasSite(b.Place.Site) && v.Applied <= a.At
	})
}

// listing returns the version itself if it lists the site, and otherwise the next that does, which an added site starts with.
func (h *history) listing(site string, version int) int {
	return version + max(0, slices.IndexFunc(h.Versions[version:], func(v journal.Version) bool { return v.Oracle.HasSite(site) }))
}

// addLaterSites lets work with a choice of sites end at those that later versions add, since it may still be waiting then.
// A key may also move to a site that was there before.
func (fc *forecaster) addLaterSites(f *forecast, id int) error {
	for version := f.version + 1; version < len(fc.Versions); version++ {
		later, err := fc.forecast(id, version)
		if err != nil {
			return err
		}
		for _, end := range slices.Concat(slices.Concat(later.Outcomes...)...) {
			if !isWork(end) || !end.ByKey && fc.Versions[f.version].Oracle.HasSite(end.Place.Site) {
				continue
			}
			alike := func(other oracle.End) bool {
				return isWork(other) && other.Place.Name == end.Place.Name && other.Place.Vhost == end.Place.Vhost
			}
			for _, outcome := range f.Outcomes {
				if t := slices.IndexFunc(outcome, func(t oracle.Target) bool { return slices.ContainsFunc(t, alike) }); t >= 0 && endAt(outcome[t], end.Place) == nil {
					outcome[t] = append(slices.Clip(outcome[t]), end)
				}
			}
		}
	}
	return nil
}

func isWork(end oracle.End) bool { return end.ByShovel || end.Shared }
