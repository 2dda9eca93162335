package match

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
)

const (
	maxPermissionBytes = 4096
	lookahead          = "(?!"
)

// Permission is one of RabbitMQ's patterns over the names of exchanges and queues:
// a regular expression that may match anywhere in a name. Matching takes linear time.
type Permission struct {
	allow *regexp.Regexp // nil allows nothing
	deny  []*regexp.Regexp
}

// ParsePermission reads a pattern. The empty one allows nothing. The syntax is that
// of package regexp, plus negative lookaheads at the start, as in ^(?!amq\.).*
func ParsePermission(pattern string) (*Permission, error) {
	p := &Permission{}
	switch {
	case pattern == "":
		return p, nil
	case len(pattern) > maxPermissionBytes:
		return nil, fmt.Errorf("it is longer than %d bytes", maxPermissionBytes)
	}
	for strings.HasPrefix(pattern, "^"+lookahead) {
		inner := pattern[1+len(lookahead):]
		end := outermost(inner, ')')
		// In ^(?!a)b|c the lookahead would not apply to c.
		if end < 0 || outermost(inner[end+1:], '|') >= 0 || strings.IndexAny(inner[end+1:], "*+?{") == 0 {
			return nil, errors.New("what follows a lookahead must be one alternative; put it in brackets")
		}
		deny, err := compile("^(?:" + inner[:end] + ")")
		if err != nil {
			return nil, err
		}
		p.deny, pattern = append(p.deny, deny), "^"+inner[end+1:]
	}
	var err error
	if p.allow, err = compile(pattern); err != nil {
		return nil, err
	}
	return p, nil
}

func compile(pattern string) (*regexp.Regexp, error) {
	compiled, err := regexp.Compile(pattern)
	if fault, ok := errors.AsType[*syntax.Error](err); ok {
		err = fmt.Errorf("%s at %.40q", fault.Code, fault.Expr)
	}
	return compiled, err
}

// outermost finds a character that is not escaped, in a class or in a group, or gives -1.
func outermost(pattern string, wanted byte) int {
	depth, classStart := 0, -1
	for i := 0; i < len(pattern); i++ {
		switch c, rest := pattern[i], pattern[i:]; {
		case strings.HasPrefix(rest, `\Q`):
			quoted, _, _ := strings.Cut(rest, `\E`)
			i += len(quoted) + 1
		case c == '\\':
			i++
		case classStart >= 0 && strings.HasPrefix(rest, "[:") && strings.Contains(rest, ":]"):
			i += strings.Index(rest, ":]") + 1
		case classStart >= 0:
			if c == ']' && i > classStart {
				classStart = -1
			}
		case c == '[':
			if classStart = i + 1; strings.HasPrefix(rest, "[^") {
				classStart++
			}
		case c == wanted && depth == 0:
			return i
		case c == '(':
			depth++
		case c == ')':
			depth--
		}
	}
	return -1
}

// Allows reports whether the pattern covers a name.
func (p *Permission) Allows(name string) bool {
	for _, deny := range p.deny {
		if deny.MatchString(name) {
			return false
		}
	}
	return p.allow != nil && p.allow.MatchString(name)
}

// AllowsAll reports whether the pattern is one of the usual ways to write "every name".
func (p *Permission) AllowsAll() bool {
	return len(p.deny) == 0 && p.allow != nil && strings.TrimSuffix(strings.TrimPrefix(p.allow.String(), "^"), "$") == ".*"
}
