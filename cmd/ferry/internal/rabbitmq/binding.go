package rabbitmq

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/topology/match"
)

type binding struct {
	source, target resource
	key            string
	arguments      object
	where          string // only in Ferry's own export
}

func (b binding) String() string {
	return fmt.Sprintf("the binding of %s to %q with the key %q", b.target, b.source.name, b.key)
}

func (im *importer) noteLooseBindings(s *site, target resource) {
	reason := "Left out, as its target is not in the topology; a client that declares the target must also bind it"
	if d := s.declared[target]; d == nil {
		reason = "Left out, as the export never declares its target, which may be a client's exclusive queue or an internal exchange"
	} else if d.isInternalPlumbing() {
		return
	}
	for _, b := range s.bindings[target] {
		im.notes.add(s, b.String(), reason)
	}
}

// bindLines returns the "bind" list of a target. It is sorted, so that sites can be compared.
func (im *importer) bindLines(s *site, target resource) []line {
	var items []string
	for _, b := range s.bindings[target] {
		if item, reason := bindItem(s, b); reason != "" {
			im.notes.add(s, b.String(), reason)
		} else if item != "" {
			items = append(items, item)
		}
	}
	slices.Sort(items)
	switch items = slices.Compact(items); len(items) {
	case 0:
		return nil
	case 1:
		return []line{{text: "bind = [" + items[0] + "]", optional: true}}
	}
	lines := []line{{text: "bind = ["}}
	for _, item := range items {
		lines = append(lines, line{text: "  " + item + ",", optional: true})
	}
	return append(lines, line{text: "]"})
}

// bindItem returns a binding as an inline table, or the reason why it has none. One that can match nothing has neither.
func bindItem(s *site, b binding) (item, reason string) {
	if !s.has(b.source) {
		return "", missingExchange
	}
	fields := []string{"exchange = " + quote(b.source.name)}
	if b.where != "" {
		fields = append(fields, "where = "+quote(b.where))
	}
	routing := s.lookUp(b.source).routing()
	if routing == "headers" {
		test, reason := headerFields(b.arguments)
		if test == nil && strings.HasPrefix(b.arguments.text("x-match"), "any") {
			return "", reason
		}
		return inline(append(fields, test...)), reason
	}
	if !match.IgnoresKeys(routing) {
		if holdsSiteMark(b.key) {
			return "", siteMarkReason
		}
		fields = append(fields, "key = "+quote(b.key))
	}
	return inline(fields), ""
}

func headerFields(arguments object) (fields []string, reason string) {
	mode := arguments.text("x-match")
	var pairs []string
	for _, name := range arguments.keys() {
		// RabbitMQ does not look at these either.
		if name == "x-match" || strings.HasPrefix(name, "x-") && !strings.HasSuffix(mode, "-with-x") {
			continue
		}
		value, ok := headerValue(arguments[name])
		if !ok {
			return nil, "Left out, as the topology matches only headers that are text, numbers or booleans; a client can make this binding"
		}
		pairs = append(pairs, bareKey(name)+" = "+value)
	}
	switch {
	case len(pairs) == 0:
		return nil, ""
	case mode == "":
		return []string{"headers = " + inline(pairs)}, ""
	}
	return []string{"headers = " + inline(pairs), "match = " + quote(mode)}, ""
}

func headerValue(value any) (string, bool) {
	switch value := value.(type) {
	case string:
		return quote(value), true
	case bool:
		return strconv.FormatBool(value), true
	case json.Number:
		// JSON's numbers are written as TOML's are.
		if strings.ContainsAny(value.String(), ".eE") {
			_, err := value.Float64()
			return value.String(), err == nil
		}
		_, err := value.Int64()
		return value.String(), err == nil
	}
	return "", false
}
