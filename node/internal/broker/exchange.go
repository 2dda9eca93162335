package broker

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/props"
)

type exchange struct {
	spec        ExchangeSpec
	vhost       *vhost
	declared    bool // by the topology
	routingPass uint64

	outgoing map[string]*binding // by identity
	incoming map[*binding]struct{}
	index    *Index[*binding]
}

type binding struct {
	spec     BindingSpec
	identity string
	source   *exchange
	queue    *Queue    // the target, or
	exchange *exchange // the target
	byClient bool
	declared bool // by the topology

	wantsRetained bool // a client has asked for its retained values
}

func knownType(name string) bool {
	return name == Direct || name == Fanout || name == Topic || name == Headers
}

// reindex builds the lookup that suits the exchange's type.
func (e *exchange) reindex() {
	e.index = NewIndex[*binding](e.spec.Type)
	for _, each := range e.outgoing {
		e.index.Add(&each.spec, each)
	}
}

// Accepts reports whether a binding whose key matches, on an exchange of the given type, takes the message.
func (s *BindingSpec) Accepts(exchangeType string, r *Routing) bool {
	if exchangeType == Headers && !headersMatch(s.Arguments, r.Properties().Headers) {
		return false
	}
	return s.Where == nil || s.Where.Matches(r)
}

var headerMatchModes = []any{"all", "any", "all-with-x", "any-with-x"}

func checkHeaderMatch(exchangeType string, arguments props.Table) error {
	mode, given := arguments.Get("x-match")
	if text, _ := mode.(string); exchangeType == Headers && given && !slices.Contains(headerMatchModes, any(text)) {
		return errorf(PreconditionFailed, "invalid x-match field value %v; expected all, any, all-with-x, or any-with-x", mode)
	}
	return nil
}

func headerMatchMode(wanted props.Table) (anyWillDo, withX bool) {
	value, _ := wanted.Get("x-match")
	mode, _ := value.(string)
	return strings.HasPrefix(mode, "any"), strings.HasSuffix(mode, "-with-x")
}

func isCompared(name string, withX bool) bool {
	return name != "x-match" && (withX || !strings.HasPrefix(name, "x-"))
}

func headersMatch(wanted, headers props.Table) bool {
	anyWillDo, withX := headerMatchMode(wanted)
	for _, field := range wanted {
		if !isCompared(field.Name, withX) {
			continue
		}
		have, present := headers.Get(field.Name)
		// A wanted field with no value asks only that the header be there.
		if matched := present && (field.Value == nil || sameValue(field.Value, have)); matched == anyWillDo {
			return matched
		}
	}
	return !anyWillDo
}

// sameValue ignores the width of integers, which differs between client libraries.
func sameValue(a, b any) bool {
	if x, ok := props.Integer(a); ok {
		y, ok := props.Integer(b)
		return ok && x == y
	}
	if x, ok := a.([]byte); ok {
		y, ok := b.([]byte)
		return ok && bytes.Equal(x, y)
	}
	return reflect.DeepEqual(a, b)
}
