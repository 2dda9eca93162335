package rabbitmq

import (
	"maps"
	"slices"
	"strings"
)

// Reasons that several kinds of definition share.
const (
	noEquivalent    = "Left out, as Ferry has no equivalent"
	unreadable      = "Left out, as its value cannot be read"
	definedTwice    = "Defined twice, and differently; the first is used"
	siteMarkReason  = "Left out, as its key holds {site}, which the topology would replace"
	missingExchange = "Left out, as the exchange that it names is not in the topology (rabbitmqctl leaves internal exchanges out of an export; the HTTP API keeps them)"
)

// notes lists what could not be translated exactly. It maps a reason, and then a subject, to the sites concerned.
type notes map[string]map[string][]*site

func (n notes) add(s *site, subject, reason string) {
	if n[reason] == nil {
		n[reason] = map[string][]*site{}
	}
	if !slices.Contains(n[reason][subject], s) {
		n[reason][subject] = append(n[reason][subject], s)
	}
}

// lines returns each reason, with its subjects indented below it.
func (n notes) lines() (lines []string) {
	for _, reason := range slices.Sorted(maps.Keys(n)) {
		lines = append(lines, oneLine(reason)+":")
		for _, subject := range slices.Sorted(maps.Keys(n[reason])) {
			lines = append(lines, oneLine("  "+subject+" at "+strings.Join(siteNames(n[reason][subject]), ", ")))
		}
	}
	return lines
}
