package match

type operator uint8

const (
	opLiteral operator = iota
	opField
	opNot
	opAnd
	opOr
	opIsNull
	opIn
	opLike
	opEqual
	opUnequal
	opLess
	opAtMost
	opGreater
	opAtLeast
	opAdd
	opSubtract
	opMultiply
	opDivide
)

type expression struct {
	op          operator
	kind        kind // of the result, as far as the parser can tell
	offset      int
	left, right *expression
	name        string      // opField
	converted   kind        // opField: what its text is read as, if anything
	literal     value       // opLiteral
	choices     []value     // opIn
	pattern     likePattern // opLike
}

func (e *expression) evaluate(fields Fields) value {
	switch e.op {
	case opLiteral:
		return e.literal
	case opField:
		if fields == nil {
			return value{}
		}
		return valueOf(fields.Field(e.name)).as(e.converted)
	}
	left := e.left.evaluate(fields)
	switch e.op {
	case opAnd, opOr:
		return e.connect(left, fields)
	case opIsNull:
		return boolean(left.kind == nullKind)
	case opAdd, opSubtract, opMultiply, opDivide:
		return calculate(e.op, left, e.right.evaluate(fields))
	}
	if left.kind == nullKind {
		return value{}
	}
	switch e.op {
	case opNot:
		if left.kind != boolKind {
			return value{}
		}
		return boolean(!left.truth)
	case opLike:
		return boolean(left.kind == textKind && e.pattern.matches(left.text))
	case opIn:
		for _, choice := range e.choices {
			if compare(opEqual, left, choice).isTrue() {
				return boolean(true)
			}
		}
		return boolean(false)
	}
	return compare(e.op, left, e.right.evaluate(fields))
}

// connect is three-valued AND and OR: one deciding side settles it even if the other is unknown.
func (e *expression) connect(left value, fields Fields) value {
	deciding := boolean(e.op == opOr)
	if left == deciding {
		return deciding
	}
	right := e.right.evaluate(fields)
	if right == deciding || left.kind == boolKind && right.kind == boolKind {
		return right
	}
	return value{}
}
