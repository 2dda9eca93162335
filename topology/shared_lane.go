package topology

import (
	"fmt"
	"reflect"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Several rules may have one name, and so one lane, if they are variants of one flow of messages.
// A site can then move from one to another, as when a pilot is widened, and its messages stay in order.

const ownNameFix = "give it its own name; only federations of one exchange, or shovels between the same two names, can share one"

func (l *laneRule) isVariantOf(other *laneRule) bool {
	return l.kind == other.kind && l.carries == other.carries && l.carries[0].named()
}

// checkNamesakes reports a rule whose name belongs to one that is no variant of it.
func (r *reader) checkNamesakes(entry tomlfile.Value, rule *laneRule) {
	if rule.name == "" {
		return
	}
	if first := r.lanes[rule.name][0]; first != rule && !rule.isVariantOf(first) {
		entry.Get("name").Report(fmt.Sprintf("the name %s is already used on line %d", quote(rule.name), first.line), ownNameFix)
	}
}

// clashingRule returns an earlier variant of this rule that clashes with it on the same lane of some site.
func (r *reader) clashingRule(rule *laneRule, clashes func(other *laneRule) bool) *laneRule {
	for _, other := range r.lanes[rule.lane.Name] {
		if other != rule && (rule.name == "" || rule.isVariantOf(other)) && clashes(other) && other.from.Overlaps(rule.from) {
			return other
		}
	}
	return nil
}

func (r *reader) checkFederationLane(entry tomlfile.Value, f *federation) {
	switch other := r.clashingRule(&f.laneRule, func(other *laneRule) bool { return other.lane != f.lane }); {
	case other == nil:
	case f.name == "":
		entry.Report(fmt.Sprintf("this federation and %s share a lane, being unnamed, but differ in priority or backlog", other), `give one of them a "name"`)
	default:
		entry.Report(fmt.Sprintf("this federation and %s share a lane at %s, but differ in priority or backlog", other.cited(), r.sites.List(f.from.Intersection(other.from))),
			"give them the same settings, or different names")
	}
}

func (r *reader) checkShovelLane(entry tomlfile.Value, s *shovelRule) {
	switch other := r.clashingRule(&s.laneRule, func(*laneRule) bool { return true }); {
	case other == nil:
	case s.name == "":
		entry.Report(fmt.Sprintf("this shovel and %s would share a lane, being unnamed and between the same two names", other), `give one of them a "name"`)
	default:
		entry.Report(fmt.Sprintf("this shovel and %s both start at %s", other.cited(), r.sites.List(s.from.Intersection(other.from))),
			`take those sites out of one with "!", or give it its own name`)
	}
	for _, other := range r.shovels {
		sharesStaging := s.target.broker != "" && other.lane.Name == s.lane.Name && other.to.Overlaps(s.to) && !other.from.Overlaps(s.from)
		if sharesStaging && (!reflect.DeepEqual(other.toBroker, s.toBroker) || other.lane.Backlog.MaxAge != s.lane.Backlog.MaxAge) {
			entry.Report(fmt.Sprintf("this shovel and %s share a lane to one outside end, but differ in its settings or in max_age", other.cited()),
				`make them the same, or give one of them its own "name"`)
			break
		}
	}
}
