// Package jq compiles and runs the programs of shovels, on gojq. It knows nothing of messages or storage, and has no goroutines.
//
// A program cannot read the environment, files or other input. Each run has a budget of steps and of output, which depends
// only on the size of its input, so a run gives the same result on every machine. One step may still take any amount of time
// or memory; the caller must guard against that.
package jq

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/itchyny/gojq"
)

// The limits of one run.
const (
	MaxInputBytes = 16 << 20
	MaxOutputs    = 10_000

	baseSteps, stepsPerByte        = 1_000_000, 10
	baseOutputBytes, outputPerByte = 1 << 20, 2

	maxSourceBytes = 64 << 10
	maxErrorBytes  = 200
	// runsPerCompile bounds gojq's cache of regular expressions, which messages could otherwise grow for ever.
	runsPerCompile = 4096
)

// Program is a checked program. It never changes, and may be shared.
type Program struct {
	// These are true if the program's text names $last, $headers or with_key.
	UsesLast, UsesHeaders, SetsKey bool

	source string
}

// CompileError says what is wrong with a program.
type CompileError struct {
	Line    int // within the program, counted from 0
	Message string
}

func (e *CompileError) Error() string { return e.Message }

// undefinedName finds the name in gojq's "function not defined: f/0", which comes with no position.
var undefinedName = regexp.MustCompile(`not defined: ([^/\s]+)`)

// Compile checks a program. Its error is a *CompileError.
func Compile(source string) (*Program, error) {
	if len(source) > maxSourceBytes {
		return nil, &CompileError{Message: "it is longer than 64 KiB"}
	}
	_, err := compile(source)
	if err == nil {
		return &Program{
			source: source, UsesLast: strings.Contains(source, "$last"), UsesHeaders: strings.Contains(source, "$headers"),
			SetsKey: strings.Contains(source, "with_key"),
		}, nil
	}
	offset := 0
	if syntax := (*gojq.ParseError)(nil); errors.As(err, &syntax) {
		offset = len(strings.TrimRight(source[:min(max(syntax.Offset, 0), len(source))], " \t\n"))
	} else if name := undefinedName.FindStringSubmatch(err.Error()); name != nil {
		offset = max(strings.Index(source, name[1]), 0)
	}
	return nil, &CompileError{Line: strings.Count(source[:offset], "\n"), Message: shorten(err).Error()}
}

func compile(source string) (*gojq.Code, error) {
	query, err := gojq.Parse(source)
	if err != nil {
		return nil, err
	}
	if query.Term == nil && query.Left == nil {
		return nil, errors.New("it has no filter")
	}
	// With no loader for modules or the environment, and no input iterator, gojq reaches nothing outside the run.
	return gojq.Compile(query, gojq.WithVariables([]string{"$key", "$headers", "$site", "$last"}),
		gojq.WithFunction("with_key", 1, 1, withKey), gojq.WithFunction("with_headers", 1, 1, withHeaders))
}

// Input is what a program runs on.
type Input struct {
	Value     any // from Decode, or an array of such values
	Bytes     int // the size of its text
	Key, Site string
	Headers   map[string]any
	Last      []byte // the body of the previous output, or nil
}

// Runner runs a program, for one goroutine at a time.
type Runner struct {
	program *Program
	code    *gojq.Code
	runs    int
	budget  budget
}

// NewRunner makes a runner.
func (p *Program) NewRunner() *Runner {
	spent := make(chan struct{})
	close(spent)
	return &Runner{program: p, budget: budget{Context: context.Background(), spent: spent}}
}

// Interrupt makes every run fail with the cause at its next step, until it is called with nil. Any goroutine may call it.
func (r *Runner) Interrupt(cause error) {
	if cause == nil {
		r.budget.interrupted.Store(nil)
	} else {
		r.budget.interrupted.Store(new(cause))
	}
}

// Steps is how many the latest run took.
func (r *Runner) Steps() int { return r.budget.used }

// Run gives all of the program's outputs, or none and an error.
func (r *Runner) Run(in Input) (outputs []Output, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			outputs, err, r.code = nil, shorten(fmt.Errorf("jq failed: %v", cause)), nil
		}
	}()
	if r.runs++; r.code == nil || r.runs%runsPerCompile == 0 {
		if r.code, err = compile(r.program.source); err != nil {
			return nil, err
		}
	}
	var last any
	if in.Last != nil {
		if last, err = Decode(in.Last); err != nil {
			return nil, fmt.Errorf("$last: %w", err)
		}
	}
	r.budget.used, r.budget.limit = 0, baseSteps+stepsPerByte*(in.Bytes+len(in.Last))
	out := encoder{limit: baseOutputBytes + outputPerByte*in.Bytes}
	for results := r.code.RunWithContext(&r.budget, in.Value, in.Key, in.Headers, in.Site, last); ; {
		value, more := results.Next()
		if failure, failed := value.(error); failed {
			if halt := (*gojq.HaltError)(nil); errors.As(failure, &halt) && halt.Value() == nil && halt.ExitCode() == 0 {
				return outputs, nil
			}
			return nil, describe(failure)
		}
		if !more {
			return outputs, nil
		}
		if len(outputs) == MaxOutputs {
			return nil, fmt.Errorf("it gave more than %d outputs", MaxOutputs)
		}
		output, err := out.output(value)
		if err != nil {
			return nil, err
		}
		outputs = append(outputs, output)
	}
}

// describe keeps gojq from printing a raised value that has no bound on its size.
func describe(failure error) error {
	if raised, ok := failure.(gojq.ValueError); ok {
		if _, isText := raised.Value().(string); !isText {
			if err := (&encoder{limit: 1 << 16}).value(raised.Value(), 0); err != nil {
				return errors.New("error: a value that is too large to show")
			}
		}
	}
	return shorten(failure)
}

func shorten(err error) error {
	text := err.Error()
	if len(text) > maxErrorBytes {
		text = text[:maxErrorBytes] + "..."
	}
	return errors.New(strings.ToValidUTF8(strings.Clone(text), "?"))
}

// budget counts steps. It is a context because gojq calls Done before each instruction, and a program cannot catch that error.
type budget struct {
	context.Context
	used, limit int
	spent       chan struct{} // closed
	interrupted atomic.Pointer[error]
}

func (b *budget) Done() <-chan struct{} {
	if b.used++; b.used > b.limit || b.interrupted.Load() != nil {
		return b.spent
	}
	return nil
}

func (b *budget) Err() error {
	if cause := b.interrupted.Load(); cause != nil {
		return *cause
	}
	return fmt.Errorf("it took more than its budget of %d steps", b.limit)
}
