package tomlfile

import "strings"

const maxListed = 16

// Quote puts a user's text in quotes for a message, shortened and with nothing invisible in it.
func Quote(text string) string { return `"` + printable(text, 80) + `"` }

// Nearest finds the known word that a word is most likely a slip for, if any is close.
func Nearest(word string, known []string) (nearest string, found bool) {
	typed := []rune(strings.ToLower(word))
	best, bestDistance := -1, min(1+len(typed)/4, 4)+1
	for i, candidate := range known {
		wanted := []rune(strings.ToLower(candidate))
		if max(len(typed)-len(wanted), len(wanted)-len(typed)) >= bestDistance {
			continue
		}
		if distance := editDistance(typed, wanted, bestDistance); distance < bestDistance {
			best, bestDistance = i, distance
		}
	}
	if best < 0 {
		return "", false
	}
	return known[best], true
}

// Suggest returns the fix for a word that is not a known one: the nearest if one is close, and
// otherwise a list to choose from.
func Suggest(word string, known []string) string {
	if nearest, found := Nearest(word, known); found {
		return "did you mean " + Quote(nearest) + "?"
	}
	if len(known) == 0 {
		return "remove it"
	}
	var quoted []string
	for _, candidate := range known[:min(len(known), maxListed)] {
		quoted = append(quoted, Quote(candidate))
	}
	if len(known) > maxListed {
		quoted = append(quoted, "...")
	}
	return "use one of " + strings.Join(quoted, ", ")
}

// editDistance counts insertions, deletions, replacements and swaps of neighbours, up to limit.
func editDistance(a, b []rune, limit int) int {
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if len(a) == 0 || len(b) == 0 || limit <= 1 {
		return min(max(len(a), len(b)), limit)
	}
	rest := min(editDistance(a[1:], b[1:], limit-1), editDistance(a[1:], b, limit-1), editDistance(a, b[1:], limit-1))
	if len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0] {
		rest = min(rest, editDistance(a[2:], b[2:], limit-1))
	}
	return 1 + rest
}
