package broker

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/topology/match"
)

type exchange struct {
	spec        ExchangeSpec
	vhost       *vhost
	declared    bool // by the topology
	routingPass uint64

	outgoing map[string]*binding // by identity
	incoming map[*binding]struct{}

	byPattern *match.Trie[*binding] // topic exchanges
	byKey     map[string][]*binding // the others; only a direct exchange uses more than one key
}

type binding struct {
	spec     BindingSpec
	identity string
	source   *exchange
	queue    *Queue    // the target, or
	exchange *exchange // the target
	byClient bool
	declared bool // by the topology
}

func knownType(name string) bool {
	return name == Direct || name == Fanout || name == Topic || name == Headers
}

// reindex builds the lookup that suits the exchange's type.
func (e *exchange) reindex() {
	e.byPattern, e.byKey = nil, map[string][]*binding{}
	if e.spec.Type == Topic {
		e.byPattern = match.NewTrie[*binding]()
	}
	for _, each := range e.outgoing {
		e.index(each)
	}
}

func (e *exchange) lookupKey(key string) string {
	if e.spec.Type == Direct {
		return key
	}
	return ""
}

func (e *exchange) index(added *binding) {
	if e.byPattern != nil {
		e.byPattern.Add(added.spec.Key, added)
		return
	}
	key := e.lookupKey(added.spec.Key)
	e.byKey[key] = append(e.byKey[key], added)
}

func (e *exchange) unindex(gone *binding) {
	if e.byPattern != nil {
		e.byPattern.Remove(gone.spec.Key, gone)
		return
	}
	key := e.lookupKey(gone.spec.Key)
	e.byKey[key] = slices.DeleteFunc(e.byKey[key], func(b *binding) bool { return b == gone })
	if len(e.byKey[key]) == 0 {
		delete(e.byKey, key)
	}
}

// candidates lists the bindings whose key matches.
func (e *exchange) candidates(r *Routing) []*binding {
	if e.byPattern != nil {
		r.matches = e.byPattern.Match(r.Message.Key, r.matches[:0])
		return r.matches
	}
	return e.byKey[e.lookupKey(r.Message.Key)]
}

func (b *binding) accepts(r *Routing) bool { return b.spec.acceptsContent(b.source.spec.Type, r) }

// Matches reports whether the binding, on an exchange of the given type, takes the message.
func (s *BindingSpec) Matches(exchangeType string, r *Routing) bool {
	switch {
	case exchangeType == Direct && s.Key != r.Message.Key:
		return false
	case exchangeType == Topic && !match.Topic(s.Key, r.Message.Key):
		return false
	}
	return s.acceptsContent(exchangeType, r)
}

func (s *BindingSpec) acceptsContent(exchangeType string, r *Routing) bool {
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

func headersMatch(wanted, headers props.Table) bool {
	value, _ := wanted.Get("x-match")
	mode, _ := value.(string)
	anyWillDo := strings.HasPrefix(mode, "any")
	for _, field := range wanted {
		if field.Name == "x-match" || strings.HasPrefix(field.Name, "x-") && !strings.HasSuffix(mode, "-with-x") {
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
