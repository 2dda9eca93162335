package topology

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// headerTest is what a binding to a headers exchange asks of a message. The zero value asks nothing.
type headerTest struct {
	values map[string]any
	match  string
}

func readHeaderTest(item tomlfile.Value, source resource, sourceTypes []string) (test headerTest) {
	if slices.ContainsFunc(sourceTypes, func(kind string) bool { return kind != headers && kind != "" }) {
		field.Refuse(item, fmt.Sprintf("has no effect, because %s is not a headers exchange", quote(source.name)), `select with "where" instead`, "headers", "match")
		return test
	}
	table := item.Get("headers")
	if !table.Exists() {
		field.Refuse(item, `has no effect without "headers"`, "add the headers to look for, or remove it", "match")
		return test
	}
	test.match, _ = item.Get("match").Choice("all", "any", "all-with-x", "any-with-x")
	if entries, isTable := table.Raw().(map[string]any); isTable && len(entries) == 0 {
		table.Report(`"headers" is empty`, "name a header, or remove it to take every message")
	}
	test.values = map[string]any{}
	for _, name := range table.Keys() {
		v := table.Get(name)
		switch {
		case name == "" || len(name) > field.MaxNameBytes:
			v.Report(quote(name)+" cannot be a header's name", fmt.Sprintf("use 1 to %d bytes", field.MaxNameBytes))
		case name == "x-match":
			v.Report(`"x-match" is not a header to look for`, `write match = "all" or "any" beside "headers"`)
		case strings.HasPrefix(name, "x-") && !strings.HasSuffix(test.match, "-with-x"):
			v.Report(fmt.Sprintf(`the header %s has no effect, as it starts with "x-"`, quote(name)), `set match = "all-with-x" or "any-with-x"`)
		case !isHeaderValue(v.Raw()):
			v.Report(fmt.Sprintf("the header %s must be text, a number, true or false", quote(name)), "give one value, and quote a name that has a dot")
		default:
			test.values[name] = v.Raw()
		}
	}
	return test
}

func isHeaderValue(raw any) bool {
	switch value := raw.(type) {
	case string, bool, int64:
		return true
	case float64:
		return !math.IsNaN(value)
	}
	return false
}

func (h headerTest) matches(fields match.Fields) bool {
	found := 0
	for name, wanted := range h.values {
		if fields != nil && fields.Field(name) == wanted {
			found++
		}
	}
	return found == len(h.values) || found > 0 && strings.HasPrefix(h.match, "any")
}

// formatSites lists the headers so that values of different types differ.
func (h headerTest) formatSites() string {
	var pairs []string
	for _, name := range sortedKeys(h.values) {
		value := fmt.Sprintf("%#v", h.values[name])
		if _, decimal := h.values[name].(float64); decimal && !strings.ContainsAny(value, ".eI") {
			value += ".0"
		}
		pairs = append(pairs, fmt.Sprintf("%q=%s", name, value))
	}
	return strings.Join(pairs, " ")
}

func (h headerTest) String() string {
	return cmp.Or(strings.TrimSuffix(h.match, "-with-x"), "all") + " of the headers " + h.formatSites()
}
