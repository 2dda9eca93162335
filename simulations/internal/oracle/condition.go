package oracle

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// condition evaluates a selector, or a part of one, to nil (unknown), a bool, a number or a string.
type condition func(fields map[string]any) any

func (c condition) holds(fields map[string]any) bool { return c == nil || asTruth(c(fields)) == true }

var tokenPattern = regexp.MustCompile(`'(?:[^']|'')*'|"(?:[^"]|"")*"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[\pL_$][\pL\pN_$.]*|<>|!=|<=|>=|\S`)

type conditionParser struct {
	tokens []string
	err    error

	converts  bool // text in a field counts as the number or the truth that it spells
	depth     int
	parts     []condition      // joined by AND outside any brackets
	field     string           // the last one named
	lastValue any              // the last literal, which may stand before its field
	hints     map[string][]any // by field: values that the selector compares it with
}

func parseSelector(source string) (*filter, error) {
	source, converts := strings.CutPrefix(source, "convert_string_expressions:")
	p := &conditionParser{tokens: tokenPattern.FindAllString(source, -1), converts: converts, hints: map[string][]any{}}
	if len(p.tokens) == 0 {
		return nil, nil
	}
	parsed := p.or()
	if len(p.tokens) > 0 {
		p.fail(p.tokens[0])
	}
	return &filter{parsed, p.parts, p.hints}, p.err
}

func (p *conditionParser) fail(token string) {
	if p.err == nil {
		p.err = fmt.Errorf("unexpected %q", token)
	}
	p.tokens = nil
}

func (p *conditionParser) next() string {
	if len(p.tokens) == 0 {
		p.fail("end")
		return "NULL"
	}
	token := p.tokens[0]
	p.tokens = p.tokens[1:]
	return token
}

// accept consumes the next token if it is one of the words, and returns that word.
func (p *conditionParser) accept(words ...string) string {
	for _, word := range words {
		if len(p.tokens) > 0 && strings.EqualFold(p.tokens[0], word) {
			p.next()
			return word
		}
	}
	return ""
}

func (p *conditionParser) expect(word string) {
	if p.accept(word) == "" {
		p.fail(p.next())
	}
}

// chain parses operands joined from the left by any of the operators.
func (p *conditionParser) chain(operand func() condition, operators ...string) condition {
	left := operand()
	for operator := p.accept(operators...); operator != ""; operator = p.accept(operators...) {
		left = binary(left, operator, operand())
	}
	return left
}

func (p *conditionParser) or() condition      { return p.chain(p.and, "OR") }
func (p *conditionParser) and() condition     { return p.chain(p.part, "AND") }
func (p *conditionParser) sum() condition     { return p.chain(p.product, "+", "-") }
func (p *conditionParser) product() condition { return p.chain(p.operand, "*", "/") }

func (p *conditionParser) part() condition {
	p.depth++
	parsed := p.not()
	if p.depth--; p.depth == 0 {
		p.parts = append(p.parts, parsed)
	}
	return parsed
}

func (p *conditionParser) literal(value any) condition {
	if p.field != "" {
		p.hints[p.field] = append(p.hints[p.field], value)
	}
	p.lastValue = value
	return constant(value)
}

func (p *conditionParser) not() condition {
	if p.accept("NOT") != "" {
		return negate(p.not())
	}
	left := p.sum()
	if operator := p.accept("=", "<>", "!=", "<", "<=", ">", ">="); operator != "" {
		return binary(left, operator, p.sum())
	}
	is := p.accept("IS") != ""
	negated := p.accept("NOT") != ""
	test := left
	switch {
	case is:
		p.expect("NULL")
		test = func(fields map[string]any) any { return left(fields) == nil }
	case p.accept("BETWEEN") != "":
		low := p.sum()
		p.expect("AND")
		test = binary(binary(left, ">=", low), "AND", binary(left, "<=", p.sum()))
	case p.accept("IN") != "":
		p.expect("(")
		for test = binary(left, "=", p.sum()); p.accept(",") != ""; {
			test = binary(test, "OR", binary(left, "=", p.sum()))
		}
		p.expect(")")
	case p.accept("LIKE") != "":
		pattern, escape := unquote(p.next()), ""
		if p.accept("ESCAPE") != "" {
			escape = unquote(p.next())
		}
		p.literal(instanceOf(pattern, escape))
		test = like(left, pattern, escape)
	}
	if negated {
		return negate(test)
	}
	return test
}

func (p *conditionParser) operand() condition {
	if sign := p.accept("-", "+"); sign != "" {
		return binary(constant(int64(0)), sign, p.operand())
	}
	if p.accept("(") != "" {
		defer p.expect(")")
		return p.or()
	}
	if word := p.accept("TRUE", "FALSE"); word != "" {
		return p.literal(word == "TRUE")
	}
	token := p.next()
	switch first := token[0]; {
	case first == '\'':
		return p.literal(unquote(token))
	case first == '"':
		token = unquote(token)
	case first == '.' || first >= '0' && first <= '9':
		if whole, err := strconv.ParseInt(token, 10, 64); err == nil {
			return p.literal(whole)
		}
		number, err := strconv.ParseFloat(token, 64)
		if err != nil {
			p.fail(token)
		}
		return p.literal(number)
	}
	p.field, p.hints[token] = token, append(p.hints[token], true, p.lastValue)
	return func(fields map[string]any) any {
		value, isHeader := fields[token]
		if !isHeader {
			value = fields[propertyPrefix+token]
		}
		if text, ok := value.(string); ok && p.converts {
			return convertible(text)
		}
		return value
	}
}

func unquote(token string) string {
	quote := token[:1]
	return strings.ReplaceAll(strings.TrimSuffix(token[1:], quote), quote+quote, quote)
}
