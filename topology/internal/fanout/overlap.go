package fanout

import (
	"strings"

	"github.com/ferrymq/ferry/topology/internal/field"
)

// PatternsOverlap reports whether some routing key might match both. A word with {site} or {to} in it
// counts as "#", because a site's name may hold dots.
func PatternsOverlap(first, second string) bool {
	if first == "#" || second == "#" {
		return true
	}
	a, b := patternWords(first), patternWords(second)
	// row[j] says whether a[i:] and b[j:] overlap, and below holds the same for a[i+1:].
	row, below := make([]bool, len(b)+1), make([]bool, len(b)+1)
	for i := len(a); i >= 0; i-- {
		for j := len(b); j >= 0; j-- {
			moreA, moreB := i < len(a), j < len(b)
			switch {
			case moreA && a[i] == "#", moreB && b[j] == "#":
				row[j] = moreA && below[j] || moreB && row[j+1]
			case moreA && moreB:
				row[j] = below[j+1] && (a[i] == b[j] || a[i] == "*" || b[j] == "*")
			default:
				row[j] = !moreA && !moreB
			}
		}
		row, below = below, row
	}
	return below[0]
}

func patternWords(pattern string) []string {
	if pattern == "" {
		return nil
	}
	words := strings.Split(pattern, ".")
	for i, word := range words {
		if strings.Contains(word, field.SitePlace) || strings.Contains(word, DestinationPlace) {
			words[i] = "#"
		}
	}
	return words
}
