package scenario

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// sites resolves a site set, and returns its spelling too. An absent one is empty.
func (r *reader) sites(value tomlfile.Value) (sites []string, spelling string) {
	var terms, excluded []string
	for _, item := range value.List() {
		term, ok := item.Text()
		if !ok {
			continue
		}
		terms = append(terms, term)
		term, excludes := strings.CutPrefix(term, "!")
		selected := r.selectSites(term)
		if len(selected) == 0 {
			item.Report(tomlfile.Quote(term)+" matches no site", tomlfile.Suggest(term, r.SiteNames()))
		}
		if excludes {
			excluded = append(excluded, selected...)
		} else {
			sites = append(sites, selected...)
		}
	}
	if sites == nil && excluded != nil {
		sites = r.SiteNames()
	}
	if sites = slices.DeleteFunc(sites, func(site string) bool { return slices.Contains(excluded, site) }); len(sites) == 0 && excluded != nil {
		value.Report(`"!" takes every site out of this set`, "exclude fewer")
	}
	if value.Exists() && len(value.List()) == 0 {
		value.Report("the site set is empty", `name a site, a glob such as "shop-*", or a label such as "role=dc"`)
	}
	slices.Sort(sites)
	return slices.Compact(sites), strings.Join(terms, ", ")
}

// sitesOrAll takes an absent site set to mean every site.
func (r *reader) sitesOrAll(value tomlfile.Value) []string {
	if !value.Exists() {
		return r.SiteNames()
	}
	sites, _ := r.sites(value)
	return sites
}

// pair resolves a list of two site sets.
func (r *reader) pair(value tomlfile.Value, joint string) (a, b []string, spelling string) {
	items := value.List()
	if len(items) != 2 {
		if value.Exists() {
			value.Report("this needs two site sets", `write it like ["london", "shop-*"]`)
		}
		return nil, nil, ""
	}
	a, first := r.sites(items[0])
	b, second := r.sites(items[1])
	return a, b, first + joint + second
}

// queues resolves a queue's name at the entry's sites, or else wherever it is declared.
func (r *reader) queues(entry, name tomlfile.Value) []oracle.Place {
	queue, ok := name.Text()
	if !ok {
		return nil
	}
	if isOutside(entry) {
		return r.outsidePlaces(entry, name, true)
	}
	var places []oracle.Place
	sites := r.sitesOrAll(entry.Get("at"))
	missing := ""
	for _, site := range sites {
		if place := (oracle.Place{Site: site, Vhost: vhost(entry), Name: queue}); r.declared((*oracle.Oracle).HasQueue, place) {
			places = append(places, place)
		} else if missing == "" {
			missing = site
		}
	}
	switch {
	case missing != "" && entry.Get("at").Exists():
		name.Report(fmt.Sprintf("the topology has no queue %s at %s", tomlfile.Quote(queue), missing), r.suggestQueue(queue))
	case missing != "" && places == nil:
		name.Report("the topology has no queue "+tomlfile.Quote(queue), r.suggestQueue(queue))
	}
	return places
}

func (r *reader) suggestQueue(queue string) string {
	var names []string
	for _, place := range r.Oracle.Queues() {
		names = append(names, place.Name)
	}
	if len(names) == 0 || slices.Contains(names, queue) {
		return "declare it there, or name the sites and vhost that have it"
	}
	slices.Sort(names)
	return tomlfile.Suggest(queue, slices.Compact(names))
}

func vhost(entry tomlfile.Value) string {
	if name, ok := entry.Get("vhost").Text(); ok {
		return name
	}
	return "/"
}

func (r *reader) window(entry tomlfile.Value) Window {
	window := Window{Start: boundedDuration(entry.Get("start")), For: Forever}
	if window.Start >= r.Duration {
		entry.Get("start").Report("this starts after the run has ended", "start it earlier or lengthen the duration")
		window.Start = 0
	}
	if entry.Get("for").Exists() {
		window.For = positiveDuration(entry.Get("for"))
	}
	return window
}

func boundedDuration(value tomlfile.Value) time.Duration {
	duration, _ := value.Duration()
	if duration > maxDuration {
		value.Report("this is longer than a year", "shorten it")
		return maxDuration
	}
	return duration
}

// positiveDuration returns zero for an absent or wrong value.
func positiveDuration(value tomlfile.Value) time.Duration {
	if duration, ok := value.Duration(); ok && duration < time.Millisecond {
		value.Report("this is shorter than a millisecond", `give a time such as "10s"`)
		return 0
	}
	return boundedDuration(value)
}

// interval returns the time between the events of a rate, or zero for an absent one.
func interval(value tomlfile.Value) time.Duration {
	rate, ok := value.Rate()
	if !ok {
		return 0
	}
	if rate < 1/maxDuration.Seconds() || rate > 1e6 {
		value.Report("the rate is not between one a year and a million a second", `give a rate such as "6/min"`)
		return time.Second
	}
	return time.Duration(float64(time.Second) / rate)
}

// share reads a percentage. An absent one is zero.
func share(value tomlfile.Value) float64 {
	if !value.Exists() {
		return 0
	}
	text, _ := value.Raw().(string)
	number, isPercentage := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if inRange := percent >= 0 && percent <= 100; !isPercentage || err != nil || !inRange {
		value.Report("this is not a percentage from 0% to 100%", `write it in quotes, like "0.1%"`)
	}
	return percent / 100
}
