package oracle

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/itchyny/gojq"

	"github.com/ferrymq/ferry/topology"
)

// A message's way ends at a shovel's jq program, as if in a queue: its intake. Each output then starts a way of its own.
const intakePrefix = "the jq program of "

// Intake is the place that stands for a shovel's program at a site.
func Intake(site, shovel string) Place { return Place{site, "/", intakePrefix + shovel} }

// IsIntake reports whether a place stands for a program.
func (p Place) IsIntake() bool { return strings.HasPrefix(p.Name, intakePrefix) }

func (w *walk) intake(rule shovel, site string, came way) []Outcome {
	place := Intake(site, rule.lane)
	w.parking.Possible = append(w.parking.Possible, site) // the program may fail
	came = came.through(Stop{Site: site, Queue: place})
	return []Outcome{{Target{End{
		Place: place, Stops: came.stops, Unordered: came.unordered || rule.competes, ByKey: came.byKey || rule.window > 0, Handovers: came.handovers,
	}}}}
}

// output returns the outcomes for a message that a shovel's program has made.
func (w *walk) output(p Publish) []Outcome {
	for _, rule := range w.shovels {
		if rule.lane == p.Shovel && rule.runsAt(p.Site) {
			return either(w.carry(rule, p.Site, p.Key, way{}, false))
		}
	}
	return []Outcome{nil}
}

func (rule shovel) runsAt(site string) bool { return rule.dialler == site || rule.from.sites[site] }

// FindProgram gives the oracle's name for a shovel whose program a site says that it has run.
func (o *Oracle) FindProgram(site string, s *topology.Shovel) (name string, found bool) {
	for _, rule := range o.shovels {
		sameEnds := (rule.from.uri != "" || rule.from.queue == s.FromQueue && rule.from.exchange == s.FromExchange) &&
			(rule.to.uri != "" || rule.to.queue == s.ToQueue && rule.to.exchange == s.ToExchange)
		unnamed := strings.Contains(s.Lane, ":")
		if rule.jq == s.Transform.JQ && rule.window == s.Transform.Window && rule.runsAt(site) && (rule.lane == s.Lane || unnamed && sameEnds) {
			return rule.lane, true
		}
	}
	return "", false
}

// AllWindows is the longest that a message can wait in windows.
func (o *Oracle) AllWindows() (sum time.Duration) {
	for _, rule := range o.shovels {
		sum += rule.window
	}
	return sum
}

var (
	fieldRead = regexp.MustCompile(`(?:^|[^\w\])])\.([A-Za-z_]\w*)`)
	readsTime = regexp.MustCompile(`\bnow\b`)
	overLimit = regexp.MustCompile(`budget|more than|larger than|with_key|with_headers`)
)

// FieldsRead guesses which fields of a body the programs read.
func (o *Oracle) FieldsRead() (names []string) {
	for _, rule := range o.shovels {
		for _, found := range fieldRead.FindAllStringSubmatch(rule.jq, -1) {
			names = append(names, found[1])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Sample is an input or an output of a program.
type Sample struct {
	Key     string
	Headers map[string]any
	Body    []byte
	Failure error
}

// Program judges the runs of one jq program. It shares gojq with the broker, and nothing else.
type Program struct {
	code     *gojq.Code
	windowed bool
	timeless bool
}

// addressed is what with_key and with_headers give here. They come last, so gojq never looks inside.
type addressed struct {
	body    any
	key     *string
	headers map[string]any
}

func address(set func(a *addressed, argument any)) func(any, []any) any {
	return func(value any, arguments []any) any {
		a, ok := value.(addressed)
		if !ok {
			a.body = value
		}
		set(&a, arguments[0])
		return a
	}
}

// NewProgram compiles a program that has already been checked.
func NewProgram(t topology.Transform) (*Program, error) {
	query, err := gojq.Parse(t.JQ)
	if err != nil {
		return nil, err
	}
	code, err := gojq.Compile(query, gojq.WithVariables([]string{"$site", "$key", "$headers", "$last"}),
		gojq.WithFunction("with_key", 1, 1, address(func(a *addressed, key any) { a.key = new(fmt.Sprint(key)) })),
		gojq.WithFunction("with_headers", 1, 1, address(func(a *addressed, given any) {
			headers, _ := given.(map[string]any)
			merged := map[string]any{}
			maps.Copy(merged, a.headers)
			maps.Copy(merged, headers)
			a.headers = merged
		})))
	return &Program{code: code, windowed: t.Window > 0, timeless: !readsTime.MatchString(t.JQ)}, err
}

func parseJSON(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // no text is null
	return value
}

// Judge says what is wrong with a run that a site has reported, or gives "".
func (p *Program) Judge(site string, last []byte, inputs, outputs []Sample) string {
	var values []any
	var source Sample
	for _, in := range inputs {
		switch valid := json.Valid(in.Body); {
		case in.Key != inputs[0].Key || len(inputs) > 1 && !p.windowed:
			return "it joined messages that are not one window"
		case !valid && in.Failure == nil:
			return "it took a body that is not JSON"
		case valid:
			values, source = append(values, parseJSON(in.Body)), in
		}
	}
	// The limits are the broker's own, and running past one here might never end.
	if values == nil || !p.timeless || source.Failure != nil && overLimit.MatchString(source.Failure.Error()) {
		return ""
	}
	var input any = values
	if !p.windowed {
		input = values[0]
	}
	want, err := p.run(input, site, source, parseJSON(last))
	switch {
	case (err == nil) != (source.Failure == nil):
		return fmt.Sprintf("its error was %v, and should be %v", source.Failure, err)
	case len(want) != len(outputs):
		return fmt.Sprintf("it made %d outputs, and should make %d", len(outputs), len(want))
	}
	for i, got := range outputs {
		if got.Key != want[i].Key || !bytes.Equal(got.Body, want[i].Body) || !sameHeaders(got.Headers, want[i].Headers) {
			return fmt.Sprintf("it made %.200s with key %q and headers %v, and should make %.200s, %q and %v", got.Body, got.Key, got.Headers, want[i].Body, want[i].Key, want[i].Headers)
		}
	}
	return ""
}

func sameHeaders(a, b map[string]any) bool {
	normal := func(headers map[string]any) (value any) {
		text, _ := gojq.Marshal(headers)
		_ = json.Unmarshal(text, &value) // gojq writes JSON
		return value
	}
	return reflect.DeepEqual(normal(a), normal(b))
}

func (p *Program) run(input any, site string, source Sample, last any) (outputs []Sample, _ error) {
	results := p.code.Run(input, site, source.Key, source.Headers, last)
	for value, more := results.Next(); more; value, more = results.Next() {
		if halt, ok := value.(*gojq.HaltError); ok && halt.ExitCode() == 0 {
			break
		}
		if err, failed := value.(error); failed {
			return nil, err
		}
		output := Sample{Key: source.Key, Headers: map[string]any{}}
		maps.Copy(output.Headers, source.Headers)
		if a, ok := value.(addressed); ok {
			if value = a.body; a.key != nil {
				output.Key = *a.key
			}
			maps.Copy(output.Headers, a.headers)
			maps.DeleteFunc(output.Headers, func(_ string, v any) bool { return v == nil })
		}
		output.Body, _ = gojq.Marshal(value)
		outputs = append(outputs, output)
	}
	return outputs, nil
}
