package topology

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/jq"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Transform is what a shovel does to its messages at the source site. The zero value does nothing.
type Transform struct {
	JQ      string
	Program *jq.Program   // compiled from JQ
	Window  time.Duration // if not zero, the program gets an array of one routing key's bodies
}

// SetsKey reports whether an output may have any routing key.
func (t Transform) SetsKey() bool { return t.Program != nil && t.Program.SetsKey }

func readTransform(entry tomlfile.Value) (t Transform) {
	source := entry.Get("jq")
	if !source.Exists() {
		field.Refuse(entry, `has no effect without "jq"`, `add a program, such as jq = '.' for the array of bodies`, "window")
		return t
	}
	t.Window = field.Positive(entry.Get("window"), tomlfile.Value.Duration)
	text, ok := source.Paragraph()
	if !ok {
		return t
	}
	program, err := jq.Compile(text)
	if mistake := (*jq.CompileError)(nil); errors.As(err, &mistake) {
		source.ReportWithin(mistake.Line, "the jq program does not compile: "+mistake.Message,
			"mend it; a program has $key, $headers, $site and $last, and no other input or modules")
	}
	t.JQ, t.Program = text, program
	return t
}

func (t Transform) settings() settings {
	return settings{{"jq", quoteUnlessEmpty(t.JQ)}, {"window", inUnits(int64(t.Window), durationUnits)}}
}

// Transformed is what a shovel's program makes of one message.
type Transformed struct {
	Shovel  string            `json:"shovel"` // its lane
	Site    string            `json:"site"`
	Input   string            `json:"input"`
	Outputs []TransformOutput `json:"outputs"`
	Error   string            `json:"error,omitempty"` // why the message is parked
}

// TransformOutput is a message that a program makes.
type TransformOutput struct {
	Key     string          `json:"key"`
	Headers json.RawMessage `json:"headers,omitempty"` // those that the program sets
	Body    json.RawMessage `json:"body"`
}

func (t Transformed) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "\njq of shovel %s at %s\n  in    %s\n", quote(t.Shovel), t.Site, t.Input)
	for _, o := range t.Outputs {
		fmt.Fprintf(&out, "  out   %s  key %s", o.Body, quote(o.Key))
		if o.Headers != nil {
			fmt.Fprintf(&out, "  headers %s", o.Headers)
		}
		out.WriteString("\n")
	}
	if t.Error != "" {
		fmt.Fprintf(&out, "  error %s\n", t.Error)
	} else if len(t.Outputs) == 0 {
		out.WriteString("  out   nothing\n")
	}
	return out.String()
}

// content is what a copy of an explained message holds.
type content struct {
	bodies  [][]byte // several after a split; nil if the question gave none
	headers map[string]any
	fields  match.Fields
}

// changedFields shows selectors the headers that a program has set.
type changedFields struct {
	set     map[string]any
	earlier match.Fields
}

func (f changedFields) Field(name string) any {
	value, changed := f.set[name]
	if number, ok := value.(json.Number); ok {
		if whole, err := number.Int64(); err == nil {
			return whole
		}
		value, _ = number.Float64()
	}
	if !changed && f.earlier != nil {
		return f.earlier.Field(name)
	}
	return value
}

// withHeaders gives empty content, with an output's headers on top of these.
func (c content) withHeaders(encoded []byte) content {
	decoded, _ := jq.Decode(encoded) // with none, it sets nothing
	set, _ := decoded.(map[string]any)
	next := content{headers: map[string]any{}, fields: changedFields{set, c.fields}}
	maps.Copy(next.headers, c.headers)
	maps.Copy(next.headers, set)
	maps.DeleteFunc(next.headers, func(_ string, value any) bool { return value == nil })
	return next
}

// transform gives the copies that a shovel's program makes of one: one for each key and set of headers.
func (e *explainer) transform(j messageCopy, s *shovelRule) (copies []messageCopy) {
	t := s.transform
	if t.Program == nil {
		return []messageCopy{j}
	}
	if t.Window > 0 {
		j.notes = extended(j.notes, fmt.Sprintf("%s first gathers the messages of each key for %s", s, inUnits(int64(t.Window), durationUnits)))
	}
	if j.bodies == nil {
		j.notes = extended(j.notes, fmt.Sprintf("%s runs a jq program, which may change, split or drop it; --body shows how", s))
		return []messageCopy{j}
	}
	inputs := j.bodies
	if t.Window > 0 {
		inputs = [][]byte{nil}
	}
	runner, index := t.Program.NewRunner(), map[[2]string]int{}
	in := jq.Input{Key: j.key, Site: e.sites.Name(j.site), Headers: j.headers}
	for _, body := range inputs {
		if len(e.transformed) >= jq.MaxOutputs {
			break
		}
		var outputs []jq.Output
		var err error
		if t.Window > 0 {
			body, err = asArray(j.bodies)
		}
		if in.Bytes = len(body); err == nil {
			in.Value, err = jq.Decode(body)
		}
		if err == nil {
			outputs, err = runner.Run(in)
		}
		result := Transformed{Shovel: s.lane.Name, Site: in.Site, Input: string(body), Outputs: []TransformOutput{}}
		if err != nil {
			result.Error = err.Error()
			e.because(fmt.Sprintf("%s parks it: %v", s.cited(), err), j.site)
		} else if len(outputs) == 0 {
			e.because(s.cited()+" filters it out", j.site)
		}
		for _, o := range outputs {
			next := j
			if in.Last = o.Body; s.rewrite {
				next.key = field.ExpandSite(s.toKey, in.Site)
			} else if o.HasKey {
				next.key = o.Key
			}
			result.Outputs = append(result.Outputs, TransformOutput{next.key, o.Headers, o.Body})
			kind := [2]string{next.key, string(o.Headers)}
			if _, seen := index[kind]; !seen {
				next.content = j.withHeaders(o.Headers)
				index[kind], copies = len(copies), append(copies, next)
			}
			copies[index[kind]].bodies = append(copies[index[kind]].bodies, o.Body)
		}
		e.transformed = append(e.transformed, result)
	}
	return copies
}

// asArray joins the bodies of a window. If one is not JSON, it gives that one.
func asArray(bodies [][]byte) (array []byte, _ error) {
	for _, body := range bodies {
		if _, err := jq.Decode(body); err != nil {
			return body, err
		}
		array = append(append(array, ','), body...)
	}
	array[0] = '['
	return append(array, ']'), nil
}
