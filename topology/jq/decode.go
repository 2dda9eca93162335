package jq

import (
	"encoding/json"
	"fmt"
	"strings"
)

const maxDepth = 512

// Decode reads one JSON value. Numbers keep their text, and so all their digits.
//
// It gives what encoding/json gives with UseNumber. It exists because parsing is most of a small program's cost, and here
// strings and numbers share one copy of the text.
func Decode(text []byte) (any, error) {
	if len(text) > MaxInputBytes {
		return nil, fmt.Errorf("the body is larger than the %d MiB that jq takes", MaxInputBytes>>20)
	}
	d := decoder{text: string(text)}
	value, ok := d.value(0)
	switch {
	case ok && d.peek() == 0 && d.at == len(text):
		return value, nil
	case d.tooDeep:
		return nil, fmt.Errorf("the body nests more than %d deep", maxDepth)
	case d.at >= len(text):
		return nil, fmt.Errorf("the body is not JSON: it ends too soon, after %d bytes", len(text))
	}
	return nil, fmt.Errorf("the body is not JSON: unexpected %q at byte %d", text[d.at:d.at+1], d.at+1)
}

type decoder struct {
	text    string
	at      int
	tooDeep bool
	members []member // of the objects being read, so that each map is made at its final size
}

type member struct {
	name  string
	value any
}

// peek skips white space, and gives the next byte, or 0 at the end.
func (d *decoder) peek() byte {
	for ; d.at < len(d.text); d.at++ {
		if c := d.text[d.at]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

// token takes a piece of punctuation, if it comes next after white space.
func (d *decoder) token(c byte) bool { return d.peek() == c && d.take(c) }

func (d *decoder) take(c byte) bool {
	if d.at == len(d.text) || d.text[d.at] != c {
		return false
	}
	d.at++
	return true
}

func (d *decoder) word(word string) bool {
	found := strings.HasPrefix(d.text[d.at:], word)
	if found {
		d.at += len(word)
	}
	return found
}

func (d *decoder) value(depth int) (any, bool) {
	if d.tooDeep = depth > maxDepth; d.tooDeep {
		return nil, false
	}
	switch d.peek() {
	case '{':
		return d.object(depth)
	case '[':
		return d.array(depth)
	case '"':
		return d.string()
	case 't':
		return true, d.word("true")
	case 'f':
		return false, d.word("false")
	case 'n':
		return nil, d.word("null")
	}
	return d.number()
}

func (d *decoder) object(depth int) (any, bool) {
	d.at++
	if d.members == nil {
		d.members = make([]member, 0, 32)
	}
	first := len(d.members)
	for !d.token('}') {
		if len(d.members) > first && !d.token(',') || d.peek() != '"' {
			return nil, false
		}
		name, ok := d.string()
		if !ok || !d.token(':') {
			return nil, false
		}
		value, ok := d.value(depth + 1)
		if !ok {
			return nil, false
		}
		d.members = append(d.members, member{name, value})
	}
	object := make(map[string]any, len(d.members)-first)
	for _, m := range d.members[first:] {
		object[m.name] = m.value
	}
	d.members = d.members[:first]
	return object, true
}

func (d *decoder) array(depth int) (any, bool) {
	d.at++
	array := []any{}
	for !d.token(']') {
		if len(array) > 0 && !d.token(',') {
			return nil, false
		}
		value, ok := d.value(depth + 1)
		if !ok {
			return nil, false
		}
		array = append(array, value)
	}
	return array, true
}

// plainPrefix counts the leading bytes that JSON writes as they are, leaving out all that are not ASCII.
func plainPrefix(text string) int {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			return i
		}
	}
	return len(text)
}

func (d *decoder) string() (string, bool) {
	start := d.at
	d.at += 1 + plainPrefix(d.text[start+1:])
	if d.take('"') {
		return d.text[start+1 : d.at-1], true
	}
	for ; d.at < len(d.text); d.at++ {
		if d.take('"') {
			var text string
			if json.Unmarshal([]byte(d.text[start:d.at]), &text) != nil {
				d.at = start
				return "", false
			}
			return text, true
		}
		if d.text[d.at] == '\\' {
			d.at++
		}
	}
	return "", false
}

func (d *decoder) digits() bool {
	start := d.at
	for d.at < len(d.text) && d.text[d.at]-'0' < 10 {
		d.at++
	}
	return d.at > start
}

func (d *decoder) number() (any, bool) {
	start := d.at
	d.take('-')
	if !d.take('0') && !d.digits() || d.take('.') && !d.digits() {
		return nil, false
	}
	if d.take('e') || d.take('E') {
		if _ = d.take('+') || d.take('-'); !d.digits() {
			return nil, false
		}
	}
	return json.Number(d.text[start:d.at]), true
}
