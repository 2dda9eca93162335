package match

import (
	"cmp"
	"math"
)

type kind uint8

const (
	nullKind kind = iota // an absent field or an unknown result; in the parser, "could be anything"
	boolKind
	numberKind
	textKind
)

var kindNames = [...]string{boolKind: "a condition", numberKind: "a number", textKind: "text"}

// value is a struct rather than an interface so that evaluating allocates nothing.
type value struct {
	kind   kind
	truth  bool
	exact  bool // whole holds the number; approx always does, perhaps rounded
	whole  int64
	approx float64
	text   string
}

func boolean(truth bool) value { return value{kind: boolKind, truth: truth} }
func float(n float64) value    { return value{kind: numberKind, approx: n} }

func integer(n int64) value {
	return value{kind: numberKind, exact: true, whole: n, approx: float64(n)}
}

func valueOf(field any) value {
	switch v := field.(type) {
	case bool:
		return boolean(v)
	case int64:
		return integer(v)
	case float64:
		return float(v)
	case string:
		return value{kind: textKind, text: v}
	}
	return value{}
}

func (v value) isTrue() bool { return v.kind == boolKind && v.truth }

// compare follows JMS: unknown if either side is null, and false for unlike kinds.
func compare(op operator, a, b value) value {
	switch {
	case a.kind == nullKind || b.kind == nullKind:
		return value{}
	case a.kind != b.kind:
		return boolean(false)
	case a.kind != numberKind:
		return boolean(op == opEqual && a == b || op == opUnequal && a != b)
	case math.IsNaN(a.approx) || math.IsNaN(b.approx):
		return boolean(op == opUnequal)
	}
	order := cmp.Compare(a.approx, b.approx)
	if a.exact && b.exact {
		order = cmp.Compare(a.whole, b.whole)
	}
	switch {
	case order < 0:
		return boolean(op == opLess || op == opAtMost || op == opUnequal)
	case order > 0:
		return boolean(op == opGreater || op == opAtLeast || op == opUnequal)
	}
	return boolean(op == opEqual || op == opAtMost || op == opAtLeast)
}

// calculate keeps integers exact, and turns to floating point where they would wrap around.
func calculate(op operator, a, b value) value {
	if a.kind != numberKind || b.kind != numberKind || op == opDivide && b.approx == 0 {
		return value{}
	}
	var whole int64
	var approx float64
	switch op {
	case opAdd:
		whole, approx = a.whole+b.whole, a.approx+b.approx
	case opSubtract:
		whole, approx = a.whole-b.whole, a.approx-b.approx
	case opMultiply:
		whole, approx = a.whole*b.whole, a.approx*b.approx
	default:
		if approx = a.approx / b.approx; b.exact {
			whole = a.whole / b.whole
		}
	}
	// A wrapped result is off by a multiple of 2^64, far more than rounding explains.
	if a.exact && b.exact && math.Abs(float64(whole)-approx) < 1<<62 {
		return integer(whole)
	}
	return float(approx)
}
