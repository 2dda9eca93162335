package transform

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/jq"
)

// A job ends once it has taken this many steps or made this many outputs, so that its results are bounded and come soon.
const (
	jobSteps   = 1_000_000
	jobOutputs = 4096
)

// maxMadeBytes bounds one run's messages, each of which has a copy of its input's properties.
const maxMadeBytes = 64 << 20

// input is a message from the intake.
type input struct {
	message.Message
	born    time.Duration
	failure error // why it is parked
}

// run is one group of inputs, and what became of it.
type run struct {
	inputs    []input
	last      []byte
	inherited bool // an earlier program made last

	source  *input // the latest input that was read, which the outputs take after
	outputs []message.Message
}

// job is a batch of runs. It touches nothing that belongs to the store's lock.
type job struct {
	transform topology.Transform
	runner    *jq.Runner
	site      string
	runs      []run
	started   atomic.Int64 // counts the runs, for the watchdog

	given, made []byte // the latest input's properties, and those of its output
}

// execute does the runs in order, and leaves out those that it had no time for.
func (j *job) execute(ctx context.Context) {
	latest := map[string][]byte{}
	for i, steps, size, count := 0, 0, 0, 0; i < len(j.runs); i++ {
		j.runner.Interrupt(nil)
		if steps >= jobSteps || size >= local.StepBytes || count >= jobOutputs || ctx.Err() != nil {
			j.runs = j.runs[:i]
			return
		}
		j.started.Add(1)
		r := &j.runs[i]
		if len(r.inputs) == 0 {
			continue
		}
		key := r.inputs[0].Key
		if last, found := latest[key]; found {
			r.last, r.inherited = last, false
		}
		j.do(r)
		for _, output := range r.outputs {
			size += output.Size()
		}
		if steps, count = steps+j.runner.Steps(), count+len(r.outputs); len(r.outputs) > 0 && j.transform.Program.UsesLast {
			latest[key] = r.outputs[len(r.outputs)-1].Body
		}
	}
}

func (j *job) do(r *run) {
	in := jq.Input{Key: r.inputs[0].Key, Site: j.site, Last: r.last}
	var window []any
	for i := range r.inputs {
		each := &r.inputs[i]
		value, err := jq.Decode(each.Body)
		if each.failure = err; err != nil {
			continue
		}
		if in.Value, in.Bytes, r.source = value, in.Bytes+len(each.Body), each; j.transform.Window > 0 {
			window = append(window, value)
		}
	}
	if r.source == nil {
		return
	}
	if window != nil {
		in.Value = window
	}
	if j.transform.Program.UsesHeaders {
		in.Headers = headersOf(r.source.Message)
	}
	outputs, err := j.runner.Run(in)
	if err != nil && r.inherited {
		// A value of another shape would otherwise fail every message of its key, and so never be replaced.
		in.Last, r.last = nil, nil
		outputs, err = j.runner.Run(in)
	}
	if err == nil {
		r.outputs, err = j.messages(&r.source.Message, outputs)
	}
	for i := range r.inputs {
		if err != nil && r.inputs[i].failure == nil {
			r.inputs[i].failure = fmt.Errorf("the jq program failed: %w", err)
		}
	}
}

// headersOf gives the headers that a consumer would see, as jq's values.
func headersOf(msg message.Message) map[string]any {
	msg.DropInstructions()
	properties, _ := props.Decode(msg.Properties)                 // checked when it was routed
	text, _ := json.Marshal(translate.ToJSON(properties.Headers)) // ToJSON leaves nothing that cannot be encoded
	value, _ := jq.Decode(text)
	headers, _ := value.(map[string]any)
	return headers
}

// messages makes a message of each output. It is its source's in all that the program has not set.
func (j *job) messages(source *message.Message, outputs []jq.Output) (made []message.Message, err error) {
	made = make([]message.Message, len(outputs))
	for i, size := 0, 0; i < len(outputs); i++ {
		output, msg := &outputs[i], &made[i]
		*msg = *source
		if msg.Body, msg.HasSections = output.Body, false; output.HasKey {
			msg.Key = output.Key
		}
		if plain := i == 0 && output.Headers == nil && !output.HasKey; plain && j.made != nil && bytes.Equal(j.given, source.Properties) {
			msg.Properties = j.made
		} else if msg.Properties, err = propertiesOf(source.Properties, output, i); err != nil {
			return nil, err
		} else if plain {
			j.given, j.made = source.Properties, msg.Properties
		}
		if size += msg.Size(); size > maxMadeBytes {
			return nil, errors.New("its outputs and their headers are larger than 64 MiB")
		}
	}
	return made, nil
}

func propertiesOf(source []byte, output *jq.Output, index int) ([]byte, error) {
	p, _ := props.Decode(source) // checked when it was routed
	p.ContentType, p.ContentEncoding = "application/json", ""
	set, err := translate.ParseTable(output.Headers)
	if err != nil {
		return nil, fmt.Errorf("with_headers: %w", err)
	}
	p.Headers = slices.DeleteFunc(p.Headers, func(f props.Field) bool {
		_, replaced := set.Get(f.Name)
		moreKeys := f.Name == message.HeaderCC || f.Name == message.HeaderBCC
		return replaced || f.Name == message.HeaderSections || moreKeys && output.HasKey
	})
	for _, field := range set {
		if field.Value != nil {
			p.Headers = append(p.Headers, field)
		}
	}
	// The parts of a split need ids of their own, or whatever drops duplicates would keep only the first.
	if index > 0 {
		if p.MessageID != "" {
			p.MessageID = partID(p.MessageID, index)
		}
		if id := p.Headers.Text(message.HeaderDedupeID); id != "" {
			p.Headers = p.Headers.Set(message.HeaderDedupeID, partID(id, index))
		}
	}
	return p.Append(nil), nil
}

// partID fits a short string, by a digest if it must.
func partID(id string, index int) string {
	if len(id) > 240 {
		id = fmt.Sprintf("%x", records.DigestOf(id))
	}
	return id + "#" + strconv.Itoa(index+1)
}
