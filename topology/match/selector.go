package match

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	maxSelectorBytes = 4096
	maxSelectorDepth = 32
)

// Fields gives a selector a message's headers and properties.
type Fields interface {
	// Field returns nil for an absent field, and otherwise a bool, int64, float64 or string.
	Field(name string) any
}

// Selector is a parsed JMS-style condition. It is immutable and safe for concurrent use.
type Selector struct {
	text string
	root *expression
}

// ParseSelector parses a condition of at most 4096 bytes, nested at most 32 deep.
// A syntax error names its column, counted in characters from 1. After the prefix
// "convert_string_expressions:", text counts as the number or truth that it spells, where one is needed.
func ParseSelector(text string) (*Selector, error) {
	if len(text) > maxSelectorBytes {
		return nil, fmt.Errorf("the selector is %d bytes long, and the limit is %d", len(text), maxSelectorBytes)
	}
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("the selector is empty")
	}
	condition, converts := strings.CutPrefix(text, convertPrefix)
	root, fault := parse(condition)
	if fault != nil {
		return nil, fmt.Errorf("column %d: %s", utf8.RuneCountInString(condition[:fault.offset])+1, fault.message)
	}
	if converts {
		root.convertText(boolKind)
	}
	return &Selector{text: text, root: root}, nil
}

// Matches reports whether the condition is true; one that is unknown, because a field is absent,
// does not match. A nil selector matches everything, and nil fields are all absent.
func (s *Selector) Matches(fields Fields) bool {
	return s == nil || s.root.evaluate(fields).isTrue()
}

// String returns the text that was parsed, or "" for a nil selector.
func (s *Selector) String() string {
	if s == nil {
		return ""
	}
	return s.text
}
