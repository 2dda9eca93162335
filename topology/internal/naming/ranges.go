package naming

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

var (
	// rangeSyntax is compiled on first use, because it takes a third of a megabyte.
	rangeSyntax = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^([^{}]{0,255})\{(\d{1,9})\.\.(\d{1,9})\}([^{}]{0,255})$`)
	})
	numbered = regexp.MustCompile(`^(.*\D|)(\d{1,9})(\D*)$`)
)

// Expand returns the names in a range such as "shop-{01..40}", or a plain name alone. A leading
// zero pads every number to that width. An error completes the sentence "the range ...".
func Expand(text string, maxNames int) ([]string, error) {
	if !strings.ContainsAny(text, "{}") {
		return []string{text}, nil
	}
	parts := rangeSyntax().FindStringSubmatch(text)
	if parts == nil {
		return nil, errors.New("is not a name with one {first..last} in it")
	}
	first, last := number(parts[2]), number(parts[3])
	if last < first {
		return nil, errors.New("runs backwards")
	}
	if last-first >= maxNames {
		return nil, fmt.Errorf("has %d sites, and the limit is %d", last-first+1, maxNames)
	}
	width := max(padding(parts[2]), padding(parts[3]))
	names := make([]string, 0, last-first+1)
	for n := first; n <= last; n++ {
		names = append(names, fmt.Sprintf("%s%0*d%s", parts[1], width, n, parts[4]))
	}
	return names, nil
}

// number converts digits that a pattern has already limited to nine.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

func padding(digits string) int {
	if len(digits) > 1 && digits[0] == '0' {
		return len(digits)
	}
	return 0
}

// Contract is the reverse of Expand: it writes each run of three or more names as a range, in the
// place of the run's lowest name.
func Contract(names []string) []string {
	left := make(map[string]bool, len(names))
	for _, name := range names {
		left[name] = true
	}
	var result []string
	for _, name := range names {
		if !left[name] {
			continue
		}
		if parts := numbered.FindStringSubmatch(name); parts != nil {
			digits := func(n int) string { return fmt.Sprintf("%0*d", padding(parts[2]), n) }
			spell := func(n int) string { return parts[1] + digits(n) + parts[3] }
			first, last := number(parts[2]), number(parts[2])
			for left[spell(first-1)] {
				first--
			}
			for left[spell(last+1)] {
				last++
			}
			if last-first >= 2 {
				for n := first; n <= last; n++ {
					delete(left, spell(n))
				}
				name = fmt.Sprintf("%s{%s..%s}%s", parts[1], digits(first), digits(last), parts[3])
			}
		}
		result = append(result, name)
	}
	return result
}

// Summary lists names briefly for a sentence, as in "london, shop-{01..12} and 3 more".
func Summary(names []string) string {
	const maxShown = 5
	parts := Contract(names)
	if len(parts) <= maxShown {
		return strings.Join(parts, ", ")
	}
	more := len(names)
	for _, part := range parts[:maxShown-1] {
		shown, _ := Expand(part, len(names))
		more -= len(shown)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(parts[:maxShown-1], ", "), more)
}
