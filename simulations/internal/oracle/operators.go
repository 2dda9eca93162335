package oracle

import (
	"math"
	"regexp"
	"strconv"
	"strings"
)

func constant(value any) condition { return func(map[string]any) any { return value } }

func negate(inner condition) condition {
	return func(fields map[string]any) any {
		if truth, ok := asTruth(inner(fields)).(bool); ok {
			return !truth
		}
		return nil
	}
}

func binary(left condition, operator string, right condition) condition {
	return func(fields map[string]any) any { return apply(left(fields), operator, right(fields)) }
}

// apply follows JMS: unknown spreads, and values of unlike types compare as false.
func apply(a any, operator string, b any) any {
	if operator == "AND" || operator == "OR" {
		a, b = asTruth(a), asTruth(b)
		decisive := operator == "OR"
		switch {
		case a == decisive || b == decisive:
			return decisive
		case a == !decisive && b == !decisive:
			return !decisive
		}
		return nil
	}
	if a == nil || b == nil {
		return nil
	}
	a, b = convert(a, operator, b), convert(b, operator, a)
	x, xIsNumber, xIsWhole := number(a)
	y, yIsNumber, yIsWhole := number(b)
	numbers := xIsNumber && yIsNumber
	if numbers {
		a, b = x, y
	}
	switch operator {
	case "=":
		return a == b
	case "<>", "!=":
		_, aIsText := a.(string)
		_, bIsText := b.(string)
		return a != b && xIsNumber == yIsNumber && aIsText == bIsText
	case "<":
		return numbers && x < y
	case "<=":
		return numbers && x <= y
	case ">":
		return numbers && x > y
	case ">=":
		return numbers && x >= y
	}
	if !numbers || operator == "/" && y == 0 {
		return nil
	}
	result := map[string]float64{"+": x + y, "-": x - y, "*": x * y, "/": x / y}[operator]
	if xIsWhole && yIsWhole {
		return int64(result)
	}
	return result
}

// convertible is text that may be read as a number or a truth.
type convertible string

func asTruth(value any) any { return convert(value, "=", true) }

// convert reads convertible text as the kind of value that the operator and its other operand call for.
func convert(value any, operator string, other any) any {
	loose, ok := value.(convertible)
	if !ok {
		return value
	}
	text := string(loose)
	_, wantsTruth := other.(bool)
	if _, isNumber, _ := number(other); isNumber || operator != "=" && operator != "<>" && operator != "!=" {
		if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
			return whole
		}
		if decimal, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(decimal) && !math.IsInf(decimal, 0) {
			return decimal
		}
	} else if truth := strings.ToLower(text); wantsTruth && (truth == "true" || truth == "false") {
		return truth == "true"
	}
	return text
}

// instanceOf returns a text that a LIKE pattern matches.
func instanceOf(pattern, escape string) string {
	var replacements []string
	if escape != "" {
		replacements = []string{escape + "%", "%", escape + "_", "_", escape + escape, escape}
	}
	return strings.NewReplacer(append(replacements, "%", "x", "_", "x")...).Replace(pattern)
}

func number(value any) (approximate float64, isNumber, isWhole bool) {
	if whole, ok := value.(int64); ok {
		return float64(whole), true, true
	}
	approximate, isNumber = value.(float64)
	return approximate, isNumber, false
}

func like(subject condition, pattern, escape string) condition {
	var expression strings.Builder
	escaped := false
	for _, character := range strings.Split(pattern, "") {
		switch {
		case !escaped && character == escape:
			escaped = true
			continue
		case !escaped && character == "%":
			expression.WriteString(".*")
		case !escaped && character == "_":
			expression.WriteString(".")
		default:
			expression.WriteString(regexp.QuoteMeta(character))
		}
		escaped = false
	}
	compiled := regexp.MustCompile("(?s)^" + expression.String() + "$")
	return func(fields map[string]any) any {
		value := convert(subject(fields), "=", "")
		if value == nil {
			return nil
		}
		text, ok := value.(string)
		return ok && compiled.MatchString(text)
	}
}
