package tomlfile

import (
	"fmt"
	"strings"

	"github.com/BurntSushi/toml"
)

// The TOML library recurses for each level, and copies a key's whole path for each key below it.
const (
	maxDepth     = 16
	maxPathBytes = 2048
)

// position is where a value stands in the file. Positions form a tree of the document's shape,
// because the TOML library keeps its own to itself.
type position struct {
	line      int
	pathBytes int
	keys      map[string]*position
	order     []string
	items     []*position
}

func (p *position) key(name string, line int) *position {
	child := p.keys[name]
	if child == nil {
		if p.keys == nil {
			p.keys = map[string]*position{}
		}
		child = &position{line: line, pathBytes: p.pathBytes + len(name) + 1}
		p.keys[name] = child
		p.order = append(p.order, name)
	}
	return child
}

func (p *position) addItem(line int) *position {
	item := &position{line: line, pathBytes: p.pathBytes}
	p.items = append(p.items, item)
	return item
}

// locator skims TOML for its structure. It runs before the real parser, to shield that from deep
// nesting, so on invalid text it only has to come to an end.
type locator struct {
	rest    string
	line    int
	refusal *Problem
}

func locate(text string) (root *position, refusal *Problem) {
	l := &locator{rest: text, line: 1}
	root = &position{line: 1}
	for table := root; l.skipBlank(); {
		switch {
		case l.accept("[["):
			table = l.path(root).addItem(l.line)
			l.advance(lineLength(l.rest))
		case l.accept("["):
			table = l.path(root)
			l.advance(lineLength(l.rest))
		default:
			l.pair(table, 0)
		}
	}
	return root, l.refusal
}

func (l *locator) advance(size int) string {
	taken := l.rest[:size]
	l.line += strings.Count(taken, "\n")
	l.rest = l.rest[size:]
	return taken
}

func (l *locator) accept(prefix string) (found bool) {
	l.rest, found = strings.CutPrefix(l.rest, prefix)
	return found
}

// skipBlank passes white space, commas and comments, and reports whether anything is left.
func (l *locator) skipBlank() bool {
	for {
		l.advance(len(l.rest) - len(strings.TrimLeft(l.rest, " \t\n,")))
		if !strings.HasPrefix(l.rest, "#") {
			return l.rest != ""
		}
		l.advance(lineLength(l.rest))
	}
}

// word takes a string, or else at least one byte and all up to the next of the stop characters.
func (l *locator) word(stops string) string {
	if l.rest == "" {
		return ""
	}
	if l.rest[0] == '"' || l.rest[0] == '\'' {
		return l.advance(stringLength(l.rest))
	}
	if end := strings.IndexAny(l.rest[1:], stops); end >= 0 {
		return l.advance(1 + end)
	}
	return l.advance(len(l.rest))
}

func (l *locator) within(depth int) bool {
	if depth > maxDepth {
		l.refuse(fmt.Sprintf("keys or brackets are nested more than %d deep", maxDepth), "look for a missing ] or }")
	}
	return l.refusal == nil
}

func (l *locator) refuse(message, fix string) {
	l.refusal, l.rest = &Problem{Line: l.line, Message: message, Fix: fix}, ""
}

// path follows a dotted key down from a table.
func (l *locator) path(at *position) *position {
	for depth := 1; l.within(depth); depth++ {
		if len(at.items) > 0 {
			at = at.items[len(at.items)-1]
		}
		l.rest = strings.TrimLeft(l.rest, " \t")
		at = at.key(unquote(l.word(" \t\n.=]")), l.line)
		if at.pathBytes > maxPathBytes {
			l.refuse(fmt.Sprintf("a key, with the tables that it is in, is longer than %d bytes", maxPathBytes), "shorten it")
		}
		l.rest = strings.TrimLeft(l.rest, " \t")
		if !l.accept(".") {
			break
		}
	}
	return at
}

func (l *locator) pair(table *position, depth int) {
	at := l.path(table)
	if l.accept("=") && l.skipBlank() {
		l.value(at, depth+1)
	}
}

func (l *locator) value(at *position, depth int) {
	switch {
	case !l.within(depth):
	case l.accept("["):
		for l.skipBlank() && !l.accept("]") {
			l.value(at.addItem(l.line), depth+1)
		}
	case l.accept("{"):
		for l.skipBlank() && !l.accept("}") {
			l.pair(at, depth)
		}
	default:
		l.word(",]}#\n")
	}
}

func unquote(key string) string {
	if len(key) < 2 || key[0] != '"' && key[0] != '\'' {
		return key
	}
	if strings.Contains(key, `\`) {
		var decoded map[string]string
		if _, err := toml.Decode("key = "+key, &decoded); err == nil {
			return decoded["key"]
		}
	}
	return key[1 : len(key)-1]
}
