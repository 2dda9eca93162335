package match

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

var (
	comparisons = map[string]operator{"=": opEqual, "<>": opUnequal, "!=": opUnequal, "<": opLess, "<=": opAtMost, ">": opGreater, ">=": opAtLeast}
	sums        = map[string]operator{"+": opAdd, "-": opSubtract}
	products    = map[string]operator{"*": opMultiply, "/": opDivide}
	ors         = map[string]operator{"OR": opOr}
	ands        = map[string]operator{"AND": opAnd}
)

// parser descends recursively. After the first fault it sees only the end of the text, so every
// rule unwinds without checking for errors.
type parser struct {
	tokens []token
	depth  int
	fault  *syntaxFault
}

func parse(text string) (*expression, *syntaxFault) {
	tokens, fault := tokenize(text)
	if fault != nil {
		return nil, fault
	}
	p := &parser{tokens: tokens}
	root := p.or()
	if p.peek().kind != endToken {
		p.expected("AND, OR or the end")
	}
	p.require(root, boolKind)
	return root, p.fault
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) take() token {
	next := p.peek()
	if next.kind != endToken {
		p.tokens = p.tokens[1:]
	}
	return next
}

func (p *parser) accept(symbol string) bool {
	if next := p.peek(); next.kind != symbolToken || next.text != symbol {
		return false
	}
	p.take()
	return true
}

func (p *parser) acceptOperator(among map[string]operator) (operator, bool) {
	op, found := among[p.peek().text]
	return op, found && p.accept(p.peek().text)
}

func (p *parser) expect(symbol string) {
	if !p.accept(symbol) {
		p.expected(symbol)
	}
}

func (p *parser) fail(offset int, format string, args ...any) {
	if p.fault == nil {
		p.fault = faultAt(offset, format, args...)
	}
	p.tokens = p.tokens[len(p.tokens)-1:]
}

func (p *parser) expected(what string) {
	next, found := p.peek(), "the end"
	if next.kind != endToken {
		found = strconv.Quote(next.text)
	}
	p.fail(next.offset, "expected %s but found %s", what, found)
}

// require refuses an operand that can never have the wanted kind. A field may have any.
func (p *parser) require(operand *expression, wanted kind) {
	if operand.kind != nullKind && wanted != nullKind && operand.kind != wanted {
		p.fail(operand.offset, "expected %s but found %s", kindNames[wanted], kindNames[operand.kind])
	}
}

func (p *parser) nested(rule func() *expression) *expression {
	if p.depth++; p.depth > maxSelectorDepth {
		p.fail(p.peek().offset, "nested more than %d deep", maxSelectorDepth)
	}
	defer func() { p.depth-- }()
	return rule()
}

func combine(op operator, result kind, left, right *expression) *expression {
	return &expression{op: op, kind: result, offset: left.offset, left: left, right: right}
}

func (p *parser) chain(among map[string]operator, of kind, operand func() *expression) *expression {
	left := operand()
	for {
		op, found := p.acceptOperator(among)
		if !found {
			return left
		}
		p.require(left, of)
		left = combine(op, of, left, operand())
		p.require(left.right, of)
	}
}

func (p *parser) or() *expression      { return p.chain(ors, boolKind, p.and) }
func (p *parser) and() *expression     { return p.chain(ands, boolKind, p.not) }
func (p *parser) sum() *expression     { return p.chain(sums, numberKind, p.product) }
func (p *parser) product() *expression { return p.chain(products, numberKind, p.signed) }

func (p *parser) not() *expression {
	if !p.accept("NOT") {
		return p.predicate()
	}
	operand := p.nested(p.not)
	p.require(operand, boolKind)
	return negatedIf(true, operand)
}

func negatedIf(negated bool, operand *expression) *expression {
	if negated {
		return combine(opNot, boolKind, operand, nil)
	}
	return operand
}

func (p *parser) predicate() *expression {
	leftToken, left := p.peek(), p.sum()
	if op, found := p.acceptOperator(comparisons); found {
		if right := p.peek(); leftToken.kind == nameToken && right.kind == quotedNameToken && (op == opEqual || op == opUnequal) {
			p.fail(right.offset, "double quotes name a field: put text in single quotes, or this field in brackets")
		}
		return p.comparison(op, left, p.sum())
	}
	if p.accept("IS") {
		negated := p.accept("NOT")
		p.expect("NULL")
		return negatedIf(negated, combine(opIsNull, boolKind, left, nil))
	}
	negated := p.accept("NOT")
	switch {
	case p.accept("BETWEEN"):
		return p.between(left, negated)
	case p.accept("IN"):
		return negatedIf(negated, p.in(left))
	case p.accept("LIKE"):
		return negatedIf(negated, p.like(left))
	case negated:
		p.expected("BETWEEN, IN or LIKE")
	}
	return left
}

func (p *parser) comparison(op operator, left, right *expression) *expression {
	if op == opEqual || op == opUnequal {
		p.require(right, left.kind)
	} else {
		p.require(left, numberKind)
		p.require(right, numberKind)
	}
	return combine(op, boolKind, left, right)
}

func (p *parser) between(operand *expression, negated bool) *expression {
	low := p.sum()
	p.expect("AND")
	high := p.sum()
	if negated {
		return combine(opOr, boolKind, p.comparison(opLess, operand, low), p.comparison(opGreater, operand, high))
	}
	return combine(opAnd, boolKind, p.comparison(opAtLeast, operand, low), p.comparison(opAtMost, operand, high))
}

func (p *parser) in(operand *expression) *expression {
	result := combine(opIn, boolKind, operand, nil)
	p.expect("(")
	for more := true; more; more = p.accept(",") {
		choice := p.signed()
		if choice.op != opLiteral {
			p.fail(choice.offset, "IN takes numbers, or text in single quotes")
		}
		p.require(choice, operand.kind)
		result.choices = append(result.choices, choice.literal)
	}
	p.expect(")")
	return result
}

func (p *parser) like(operand *expression) *expression {
	p.require(operand, textKind)
	pattern, escape := p.text(), noEscape
	if p.accept("ESCAPE") {
		given := p.text()
		if utf8.RuneCountInString(given.text) != 1 {
			p.fail(given.offset, "ESCAPE takes exactly one character")
		}
		escape, _ = utf8.DecodeRuneInString(given.text)
	}
	result := combine(opLike, boolKind, operand, nil)
	var complete bool
	if result.pattern, complete = compileLike(pattern.text, escape); !complete {
		p.fail(pattern.offset, "the pattern ends with its escape character")
	}
	return result
}

func (p *parser) text() token {
	if p.peek().kind != textToken {
		p.expected("text in single quotes")
	}
	return p.take()
}

func (p *parser) signed() *expression {
	sign := p.peek()
	op, found := p.acceptOperator(sums)
	if !found {
		return p.primary()
	}
	if p.peek().kind == numberToken {
		return p.number(sign.text+p.take().text, sign.offset)
	}
	operand := p.nested(p.signed)
	p.require(operand, numberKind)
	return combine(op, numberKind, literal(integer(0), sign.offset), operand)
}

func (p *parser) primary() *expression {
	next := p.peek()
	switch {
	case next.kind == nameToken || next.kind == quotedNameToken:
		return &expression{op: opField, name: p.take().text, offset: next.offset}
	case next.kind == textToken:
		return literal(value{kind: textKind, text: p.take().text}, next.offset)
	case next.kind == numberToken:
		return p.number(p.take().text, next.offset)
	case p.accept("TRUE"), p.accept("FALSE"):
		return literal(boolean(next.text == "TRUE"), next.offset)
	case p.accept("NULL"):
		p.fail(next.offset, "nothing compares with NULL: write IS NULL or IS NOT NULL")
	case p.accept("("):
		inner := p.nested(p.or)
		p.expect(")")
		return inner
	}
	p.expected("a field, a number, or text in single quotes")
	return literal(value{}, next.offset)
}

func (p *parser) number(text string, offset int) *expression {
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return literal(integer(whole), offset)
	}
	fraction, err := strconv.ParseFloat(text, 64)
	if err != nil || strings.ContainsAny(text, "xX_") {
		p.fail(offset, "%q is not a decimal number that fits 64 bits", text)
	}
	return literal(float(fraction), offset)
}

func literal(v value, offset int) *expression {
	return &expression{op: opLiteral, kind: v.kind, literal: v, offset: offset}
}
