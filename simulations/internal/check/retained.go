package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

const (
	// rankMargin is how far apart two sites' changes must be for the later one to be sure to win.
	rankMargin = 100 * time.Millisecond
	// expiryMargin allows for the time that a reading takes, and for that on the wire, which no site's clock counts.
	expiryMargin = 10 * time.Second
)

// valueChecker judges retained values, which no forecast covers.
type valueChecker struct{ *history }

// change is a value as it bears on one site.
type change struct {
	*journal.Value
	certain bool // it was confirmed, must reach the site, and cannot have gone with a disk
}

// checkRetained requires each site to end on a value that no other certainly beats, sites that
// get the same values to agree, and a live subscriber to have heard last what its site keeps.
func (vc *valueChecker) checkRetained() []Failure {
	var wrong, apart, behind tally
	witnesses, reaches := map[string]journal.Reading{}, map[forecastKey][]oracle.Entrance{}
	for _, reading := range vc.Readings {
		changes, sources := vc.changesAt(reading, reaches)
		where := fmt.Sprintf("%q in %v", reading.Key, reading.Exchange)
		if fault := vc.faultOfValue(reading, changes); fault != "" {
			wrong.add(func() string { return fmt.Sprintf("%s is %q, but %s", where, reading.Kept, fault) })
		}
		differ := func(a, b string) bool {
			return vc.unlessExpired(a, reading.At, changes) != vc.unlessExpired(b, reading.At, changes)
		}
		if other, seen := witnesses[sources]; !seen {
			witnesses[sources] = reading
		} else if differ(reading.Kept, other.Kept) {
			apart.add(func() string {
				return fmt.Sprintf("%s is %q, and at %s %q", where, reading.Kept, other.Exchange.Site, other.Kept)
			})
		}
		if differ(reading.Kept, reading.Last) {
			behind.add(func() string {
				return fmt.Sprintf("%s is %q, and its subscriber last heard %q", where, reading.Kept, reading.Last)
			})
		}
	}
	return slices.Concat(
		wrong.failures("retained", "retained values that are wrong at the end: %d"),
		apart.failures("retained", "retained values on which sites disagree: %d"),
		behind.failures("retained", "live subscribers whose last value is not their site's: %d"))
}

// changesAt returns the values of a key that can reach a site, and a text that is the same for sites that get the same ones.
func (vc *valueChecker) changesAt(reading journal.Reading, reaches map[forecastKey][]oracle.Entrance) (changes []change, sources string) {
	origins, getsAll := map[string]bool{}, true
	for _, v := range vc.Values {
		if p := v.Publish; p.Key != reading.Key || p.Exchange != reading.Exchange.Name || p.Vhost != reading.Exchange.Vhost || v.Sent > reading.At {
			continue
		}
		versions := 0
		for version := range vc.Versions {
			key := forecastKey{v.Publish, version}
			if reaches[key] == nil {
				if expected, err := vc.Versions[version].Oracle.Expect(*v.Publish); err == nil { // an error was reported when the scenario was read
					reaches[key] = expected.Entrances
				}
			}
			if slices.ContainsFunc(reaches[key], func(e oracle.Entrance) bool { return e.Direct && e.Exchange == reading.Exchange }) {
				versions++
			}
		}
		always := versions == len(vc.Versions)
		if getsAll = getsAll && always; versions == 0 {
			continue
		}
		changes, origins[v.Publish.Site] = append(changes, change{v, always && vc.survives(v)}), true
		if !always {
			origins["only some reach "+reading.Exchange.Site] = true
		}
	}
	// Unless this site gets all the key's values, the only other holder of one may have replaced it with one that never comes here.
	for i, each := range changes {
		changes[i].certain = each.certain || getsAll && vc.wasHandedOn(each.Value)
	}
	return changes, fmt.Sprintf("%q %q %q %v", reading.Exchange.Vhost, reading.Exchange.Name, reading.Key, origins)
}

// survives reports whether a value was confirmed by a site that has lost nothing since, or is still kept somewhere.
func (vc *valueChecker) survives(v *journal.Value) bool {
	since := v.Sent
	if v.Follows != nil {
		since = v.Follows.Sent
	}
	kept := func(r journal.Reading) bool { return v.Body != "" && r.Kept == v.Body }
	return v.Confirmed != journal.Never && (!vc.forgotBetween(v.Publish.Site, since, journal.Never) || slices.ContainsFunc(vc.Readings, kept))
}

// wasHandedOn reports whether a confirmed value reached another site, which has neither stopped nor lost anything since.
// Stopping matters because a subscriber can hear a value before its site has synced it.
func (vc *valueChecker) wasHandedOn(v *journal.Value) bool {
	return v.Confirmed != journal.Never && v.Body != "" && !v.Will && slices.ContainsFunc(vc.Heard, func(h journal.Heard) bool {
		stopped := func(crash journal.Span) bool { return crash.Site == h.Site && crash.From >= h.At }
		return h.Body == v.Body && h.Site != v.Publish.Site && !slices.ContainsFunc(vc.Crashes, stopped) && !vc.forgotBetween(h.Site, h.At, journal.Never)
	})
}

// beats reports whether one change must win over another. A will ranks next above what its connection set.
func (vc *valueChecker) beats(later, earlier change) bool {
	if !later.certain || earlier.Confirmed == journal.Never {
		return false
	}
	if later.Will {
		return later.Follows == earlier.Value || vc.beats(change{later.Follows, true}, earlier)
	}
	if later.Publish.Site == earlier.Publish.Site && !vc.WrongClocks {
		return later.Sent > earlier.Confirmed
	}
	return !vc.WrongClocks && later.Sent > earlier.Confirmed+rankMargin
}

// faultOfValue says why a site may not end on what it does, or nothing.
func (vc *valueChecker) faultOfValue(reading journal.Reading, changes []change) string {
	fault := "no client set that"
	if reading.Kept == "" {
		last := -1
		for i, each := range changes {
			if each.certain {
				last = i
			}
		}
		if last < 0 {
			return ""
		}
		fault = "nothing cleared " + describeValue(changes[last].Value)
	}
	for _, kept := range changes {
		if kept.Body != reading.Kept && (reading.Kept != "" || !mayHaveExpired(kept.Value, reading.At)) {
			continue
		}
		winner := slices.IndexFunc(changes, func(other change) bool { return vc.beats(other, kept) })
		switch {
		case winner >= 0 && reading.Kept != "":
			fault = describeValue(changes[winner].Value) + " came after " + describeValue(kept.Value)
		case winner >= 0:
		case reading.Kept != "" && vc.mustHaveExpired(kept.Value, reading.At):
			fault = describeValue(kept.Value) + " has expired"
		default:
			return ""
		}
	}
	return fault
}

func mayHaveExpired(v *journal.Value, at time.Duration) bool {
	return v.TTL > 0 && v.Sent+v.TTL < at+expiryMargin
}

func (vc *valueChecker) mustHaveExpired(v *journal.Value, at time.Duration) bool {
	return v.TTL > 0 && !vc.WrongClocks && v.Confirmed < at-v.TTL-expiryMargin
}

// unlessExpired gives no value in place of one whose time may be up, since nobody is told of that.
func (vc *valueChecker) unlessExpired(body string, at time.Duration, changes []change) string {
	if slices.ContainsFunc(changes, func(each change) bool { return each.Body == body && mayHaveExpired(each.Value, at) }) {
		return ""
	}
	return body
}

func describeValue(v *journal.Value) string {
	what := fmt.Sprintf("%q", v.Body)
	if v.Body == "" {
		what = "a clear"
	}
	return fmt.Sprintf("%s (from %s at %v)", what, v.Publish.Site, v.Sent.Round(time.Millisecond))
}

// unseenValues counts, for each backlog that can drop, the retained messages that may have entered it.
func (h *history) unseenValues(unseen map[Pair]int64) {
	counts := map[*oracle.Publish]int64{}
	for _, v := range h.Values {
		counts[v.Publish]++
	}
	for publish, count := range counts {
		for _, version := range h.Versions {
			if expected, err := version.Oracle.Expect(*publish); err == nil { // an error was reported when the scenario was read
				for _, stop := range expected.Backlogs {
					unseen[Pair{stop.Site, stop.To}] += count
				}
			}
		}
	}
}
