package match

import "strings"

// words walks a key or a pattern without allocating.
type words struct {
	rest string
	done bool
}

func wordsOf(text string) words { return words{rest: text, done: text == ""} }

func (w *words) next() string {
	word, rest, more := strings.Cut(w.rest, ".")
	w.rest, w.done = rest, !more
	return word
}

// Topic reports whether the routing key matches the topic pattern. It does not allocate, and
// takes at most the product of their lengths.
func Topic(pattern, key string) bool {
	p, k := wordsOf(pattern), wordsOf(key)
	// Only the latest "#" ever needs to swallow more: it can absorb whatever an earlier one could.
	var retryPattern, retryKey words
	canRetry := false
	for !p.done || !k.done {
		if !p.done {
			word := p.next()
			if word == "#" {
				if p.done {
					return true
				}
				retryPattern, retryKey, canRetry = p, k, true
				continue
			}
			if !k.done {
				if got := k.next(); word == "*" || word == got {
					continue
				}
			}
		}
		if !canRetry || retryKey.done {
			return false
		}
		retryKey.next()
		p, k = retryPattern, retryKey
	}
	return true
}
