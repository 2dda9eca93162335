package match

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind int

const (
	endToken    tokenKind = iota
	symbolToken           // an operator, a bracket, or a keyword in upper case
	nameToken
	quotedNameToken
	textToken
	numberToken
)

type token struct {
	kind   tokenKind
	text   string
	offset int
}

type syntaxFault struct {
	offset  int
	message string
}

func faultAt(offset int, format string, args ...any) *syntaxFault {
	return &syntaxFault{offset, fmt.Sprintf(format, args...)}
}

var (
	keywords = []string{"AND", "OR", "NOT", "IN", "BETWEEN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE"}
	symbols  = []string{"<>", "!=", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "(", ")", ","}
	// borrowed maps other languages' operators to ours.
	borrowed = [][2]string{{"==", "="}, {"&&", "AND"}, {"||", "OR"}}
)

func tokenize(text string) ([]token, *syntaxFault) {
	var tokens []token
	for offset := 0; offset < len(text); {
		first, size := utf8.DecodeRuneInString(text[offset:])
		if !unicode.IsSpace(first) {
			var next token
			var fault *syntaxFault
			if next, size, fault = scanToken(text[offset:], first); fault != nil {
				fault.offset += offset
				return nil, fault
			}
			next.offset = offset
			tokens = append(tokens, next)
		}
		offset += size
	}
	return append(tokens, token{offset: len(text)}), nil
}

func scanToken(rest string, first rune) (token, int, *syntaxFault) {
	switch {
	case first == '\'':
		return scanQuoted(rest, textToken)
	case first == '"':
		return scanQuoted(rest, quotedNameToken)
	case isDigit(rest[0]) || first == '.' && len(rest) > 1 && isDigit(rest[1]):
		size := numberLength(rest)
		return token{kind: numberToken, text: rest[:size]}, size, nil
	case startsName(first):
		return scanName(rest)
	case strings.ContainsRune("‘’“”„", first):
		return token{}, 0, faultAt(0, "%c is a typographic quote: put text in straight single quotes, as in 'EUR'", first)
	}
	for _, pair := range borrowed {
		if strings.HasPrefix(rest, pair[0]) {
			return token{}, 0, faultAt(0, "%s is written %s", pair[0], pair[1])
		}
	}
	for _, symbol := range symbols {
		if strings.HasPrefix(rest, symbol) {
			return token{kind: symbolToken, text: symbol}, len(symbol), nil
		}
	}
	return token{}, 0, faultAt(0, "unexpected character %q", first)
}

// scanQuoted reads up to the closing quote; a doubled quote stands for itself.
func scanQuoted(rest string, kind tokenKind) (token, int, *syntaxFault) {
	quote := rest[:1]
	for i := 1; i < len(rest); i++ {
		if rest[i] != rest[0] {
			continue
		}
		if !strings.HasPrefix(rest[i+1:], quote) {
			return token{kind: kind, text: strings.ReplaceAll(rest[1:i], quote+quote, quote)}, i + 1, nil
		}
		i++
	}
	return token{}, 0, faultAt(0, "this %s is never closed", quote)
}

func scanName(rest string) (token, int, *syntaxFault) {
	name := leading(rest, continuesName)
	if upper := strings.ToUpper(name); len(upper) == len(name) && slices.Contains(keywords, upper) {
		return token{kind: symbolToken, text: upper}, len(name), nil
	}
	// Read as a subtraction, x-count > 5 would quietly never match.
	if after, dashed := strings.CutPrefix(rest[len(name):], "-"); dashed {
		if r, _ := utf8.DecodeRuneInString(after); startsName(r) {
			whole := leading(rest, func(r rune) bool { return r == '-' || continuesName(r) })
			return token{}, 0, faultAt(0, "put a name with dashes in double quotes, as in %q, or spaces around a minus", whole)
		}
	}
	return token{kind: nameToken, text: name}, len(name), nil
}

// numberLength also takes in trailing letters, so that "10kg" is refused as one bad number.
func numberLength(rest string) int {
	size := len(leading(rest, continuesName))
	if last := rest[size-1]; (last == 'e' || last == 'E') && size < len(rest) && (rest[size] == '+' || rest[size] == '-') {
		size += 1 + len(leading(rest[size+1:], continuesName))
	}
	return size
}

func leading(text string, belongs func(rune) bool) string {
	return text[:len(text)-len(strings.TrimLeftFunc(text, belongs))]
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func startsName(r rune) bool { return unicode.IsLetter(r) || r == '_' || r == '$' }

func continuesName(r rune) bool {
	return startsName(r) || unicode.IsDigit(r) || unicode.IsMark(r) || r == '.'
}
