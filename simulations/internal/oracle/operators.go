package oracle

import (
	"regexp"
	"strings"
)

func constant(value any) condition { return func(map[string]any) any { return value } }

func negate(inner condition) condition {
	return func(fields map[string]any) any {
		if truth, ok := inner(fields).(bool); ok {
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
		value := subject(fields)
		if value == nil {
			return nil
		}
		text, ok := value.(string)
		return ok && compiled.MatchString(text)
	}
}
