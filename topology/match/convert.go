package match

import (
	"math"
	"strconv"
	"strings"
)

// convertPrefix is ActiveMQ's, for senders whose headers can only be text.
const convertPrefix = "convert_string_expressions:"

// convertText tells each field which kind its place in the condition calls for.
func (e *expression) convertText(wanted kind) {
	if e == nil {
		return
	}
	left, right := nullKind, nullKind
	switch e.op {
	case opField:
		e.converted = wanted
	case opNot, opAnd, opOr:
		left, right = boolKind, boolKind
	case opEqual, opUnequal:
		left, right = e.right.kind, e.left.kind
	case opIn:
		left = e.choices[0].kind
	case opLess, opAtMost, opGreater, opAtLeast, opAdd, opSubtract, opMultiply, opDivide:
		left, right = numberKind, numberKind
	}
	e.left.convertText(left)
	e.right.convertText(right)
}

// as reads text that spells a value of the wanted kind, and leaves all else alone.
func (v value) as(wanted kind) value {
	switch {
	case v.kind != textKind:
	case wanted == boolKind && (strings.EqualFold(v.text, "true") || strings.EqualFold(v.text, "false")):
		return boolean(strings.EqualFold(v.text, "true"))
	case wanted == numberKind:
		if whole, err := strconv.ParseInt(v.text, 10, 64); err == nil {
			return integer(whole)
		}
		if n, err := strconv.ParseFloat(v.text, 64); err == nil && !math.IsNaN(n) && !math.IsInf(n, 0) {
			return float(n)
		}
	}
	return v
}
