package match

import (
	"math"
	"strings"
)

const maxTrials = 20_000

// Never reports whether the selector is sure to match no message, as "a > 5 AND a < 3" is. It
// answers false where it cannot tell: for LIKE, for arithmetic on fields, and for large selectors.
func (s *Selector) Never() bool {
	if s == nil {
		return false
	}
	literals := map[string][]value{}
	if !s.root.collect(literals) {
		return false
	}
	trials := 1
	var names []string
	var choices [][]any
	for name, values := range literals {
		names, choices = append(names, name), append(choices, representatives(values))
		if trials *= min(len(choices[len(choices)-1]), maxTrials+1); trials > maxTrials {
			return false
		}
	}
	fields := trialFields{}
	for trial := range trials {
		for i, name := range names {
			fields[name], trial = choices[i][trial%len(choices[i])], trial/len(choices[i])
		}
		if s.Matches(fields) {
			return false
		}
	}
	return true
}

type trialFields map[string]any

func (f trialFields) Field(name string) any { return f[name] }

// collect notes what each field is compared with, and reports whether fields are used in no other way.
func (e *expression) collect(literals map[string][]value) bool {
	switch {
	case e.constant():
		return true
	case e.op == opField:
		literals[e.name] = append(literals[e.name], value{})
		return true
	case e.op == opNot || e.op == opAnd || e.op == opOr || e.op == opIsNull:
		return e.left.collect(literals) && e.right.collect(literals)
	case e.op == opLike || e.kind == numberKind:
		return false
	}
	field, other := e.left, e.right
	if field.constant() {
		field, other = other, field
	}
	if field.op != opField || !other.constant() {
		return false
	}
	literals[field.name] = append(literals[field.name], e.choices...)
	if other != nil {
		literals[field.name] = append(literals[field.name], other.evaluate(nil))
	}
	return true
}

func (e *expression) constant() bool {
	return e == nil || e.op != opField && e.left.constant() && e.right.constant()
}

// representatives returns a value from each range that comparing with the literals can tell apart.
func representatives(literals []value) []any {
	values := []any{nil, true, false, math.NaN()}
	var different strings.Builder
	for _, v := range literals {
		if v.kind == textKind {
			values = append(values, v.text)
			different.WriteString(v.text)
		}
		if v.kind == numberKind {
			values = append(values, v.approx, math.Nextafter(v.approx, math.Inf(1)), math.Nextafter(v.approx, math.Inf(-1)))
		}
		if v.exact {
			values = append(values, v.whole-1, v.whole, v.whole+1)
		}
	}
	return append(values, different.String()+"?")
}
