package oracle

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

// propertyPrefix sets a message's properties apart from its headers, which hide them from a selector.
const propertyPrefix = "\x00"

// searchSteps bounds the search for headers that a filter passes or stops.
const searchSteps = 4000

// filter is a selector, or the headers that a binding asks for. Nil passes everything.
type filter struct {
	test  condition
	parts []condition      // each one that holds brings a search closer to passing the test
	hints map[string][]any // values worth trying, for each field that it reads
}

// trial is what a filter said of a message.
type trial struct {
	filter *filter
	passed bool
}

func (f *filter) holds(fields map[string]any) bool { return f == nil || f.test.holds(fields) }

func (w *walk) passes(f *filter) bool {
	passed := f.holds(w.fields)
	if f != nil {
		w.tested = append(w.tested, trial{f, passed})
	}
	return passed
}

// withProperties adds the properties that simulated publishers set. A message id is a number in text.
func withProperties(p Publish) map[string]any {
	fields := map[string]any{}
	maps.Copy(fields, p.Fields)
	for name, value := range map[string]any{
		"priority": p.Priority, "JMSPriority": p.Priority, "delivery_mode": int64(2), "JMSDeliveryMode": "PERSISTENT", "message_id": "0", "JMSMessageID": "0",
	} {
		fields[propertyPrefix+name] = value
	}
	return fields
}

func (o *Oracle) readSelector(value tomlfile.Value) *filter {
	parsed, err := parseSelector(text(value, ""))
	if err != nil {
		o.err = fmt.Errorf("the simulator cannot judge the selector on line %d: %w", value.Line(), err)
	}
	return parsed
}

func readHeaderTest(bind tomlfile.Value) *filter {
	headers := bind.Get("headers")
	if !headers.Exists() {
		return nil
	}
	f, operator := &filter{hints: map[string][]any{}}, "AND"
	if strings.HasPrefix(text(bind.Get("match"), ""), "any") {
		operator = "OR"
	}
	f.test = constant(operator == "AND")
	for _, name := range headers.Keys() {
		wanted := headers.Get(name).Raw()
		equal := func(fields map[string]any) any { return fields[name] == wanted }
		f.test, f.parts, f.hints[name] = binary(f.test, operator, equal), append(f.parts, equal), []any{wanted}
	}
	return f
}

// headersFor searches for headers that give the wanted trial, and that pass as many of the other filters as it can manage.
func headersFor(wanted trial, others []*filter) map[string]any {
	values := map[string][]any{}
	for _, f := range others {
		for name, hints := range f.hints {
			// Brokers act on these headers or write them, so a publisher must not make them up.
			if name != "CC" && name != "BCC" && !strings.HasPrefix(name, "x-ferry-") && !strings.Contains(name, "-death") {
				values[name] = append(values[name], nearby(hints)...)
			}
		}
	}
	names := slices.Sorted(maps.Keys(values))
	if len(names) == 0 {
		return nil
	}
	fields, random := withProperties(Publish{}), rand.New(rand.NewPCG(1, 1))
	best, perfect := score(wanted, others, fields)
	for step := 0; step < searchSteps && !perfect; step++ {
		changed := maps.Clone(fields)
		for range 1 + step%2 {
			name := names[random.IntN(len(names))]
			// A selector such as "a > b + 5" says more of a field than the values next to its name.
			from := values[[]string{name, name, names[random.IntN(len(names))]}[step%3]]
			if changed[name] = from[random.IntN(len(from))]; changed[name] == nil {
				delete(changed, name)
			}
		}
		if points, all := score(wanted, others, changed); points >= best {
			fields, best, perfect = changed, points, all
		}
	}
	maps.DeleteFunc(fields, func(name string, _ any) bool { return strings.HasPrefix(name, propertyPrefix) })
	return fields
}

func score(wanted trial, others []*filter, fields map[string]any) (points int, perfect bool) {
	const wantedWeight = 1 << 20
	perfect = true
	for _, f := range others {
		weight, pass := 1, true
		if f == wanted.filter {
			weight, pass = wantedWeight, wanted.passed
		}
		if f.holds(fields) == pass {
			points += weight * (len(f.parts) + 1)
			continue
		}
		perfect = false
		for _, part := range f.parts {
			if pass && part.holds(fields) {
				points += weight
			}
		}
	}
	return points, perfect
}

// nearby returns values on both sides of each hint. Nil stands for no header.
func nearby(hints []any) []any {
	values := []any{nil, false, "other", int64(0), int64(1)}
	for _, hint := range hints {
		switch value := hint.(type) {
		case int64:
			values = append(values, value+1, value-1, -value, -value-1, float64(value)+0.5, 2*value)
		case float64:
			values = append(values, value*1.01, value*0.99, -value, -value-1, 2*value)
		}
		values = append(values, hint)
	}
	return values
}
