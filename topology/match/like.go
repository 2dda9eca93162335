package match

import "unicode/utf8"

// likePattern holds the characters to match, and the wildcards as negative numbers.
type likePattern []rune

const (
	anyOne   rune = -1
	anyRun   rune = -2
	noEscape rune = -3
)

func compileLike(text string, escape rune) (pattern likePattern, complete bool) {
	escaped := false
	for _, r := range text {
		switch {
		case escaped:
			escaped = false
		case r == escape:
			escaped = true
			continue
		case r == '_':
			r = anyOne
		case r == '%':
			r = anyRun
		}
		pattern = append(pattern, r)
	}
	return pattern, !escaped
}

// matches goes back only to the latest "%", so it takes at most the product of the two lengths.
func (p likePattern) matches(text string) bool {
	at, retryAt, retryText := 0, -1, ""
	for at < len(p) || text != "" {
		if at < len(p) && p[at] == anyRun {
			if at++; at == len(p) {
				return true
			}
			retryAt, retryText = at, text
			continue
		}
		if r, size := utf8.DecodeRuneInString(text); size > 0 && at < len(p) && (p[at] == anyOne || p[at] == r) {
			at, text = at+1, text[size:]
			continue
		}
		if retryAt < 0 || retryText == "" {
			return false
		}
		_, size := utf8.DecodeRuneInString(retryText)
		retryText = retryText[size:]
		at, text = retryAt, retryText
	}
	return true
}
