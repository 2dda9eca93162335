package main

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// request is what a client asked of a queue or a counter.
type request struct {
	verb    verb
	value   int
	inDoubt bool // no answer came, so it may or may not have taken effect
}

type verb int

const (
	enqueue   verb = iota // the value
	dequeue               // and get the value
	increment             // from the value
)

// history is the requests of several clients, each with when it began and ended.
type history struct {
	began time.Time

	mu         sync.Mutex
	operations []porcupine.Operation
}

// record makes a request, and notes it.
func (h *history) record(v verb, value int, attempt func() error) error {
	call := time.Since(h.began)
	err := attempt()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, porcupine.Operation{Input: request{v, value, err != nil}, Call: int64(call), Return: int64(time.Since(h.began))})
	return err
}

// fifo is a queue, whose state is the values in it.
var fifo = porcupine.Model{
	Init: func() any { return []int(nil) },
	Step: func(state, input, _ any) (bool, any) {
		values, r := state.([]int), input.(request)
		if r.verb == enqueue {
			return true, append(slices.Clip(values), r.value)
		}
		if len(values) == 0 || values[0] != r.value {
			return false, nil
		}
		return true, values[1:]
	},
	Equal: func(a, b any) bool { return slices.Equal(a.([]int), b.([]int)) },
}

// counter starts at zero. An increment in doubt that found another value did nothing.
var counter = porcupine.Model{
	Init: func() any { return 0 },
	Step: func(state, input, _ any) (bool, any) {
		r := input.(request)
		if state == r.value {
			return true, r.value + 1
		}
		return r.inDoubt, state
	},
}

// resolveDoubts lets a request with no answer take effect at any later time. It leaves out those that are known to have had none,
// which would only make the search long: an enqueue whose value never came, and a dequeue whose value came again.
// The queue must have been emptied.
func resolveDoubts(operations []porcupine.Operation) (resolved []porcupine.Operation) {
	lastTaken := map[int]int64{}
	for _, o := range operations {
		if r := o.Input.(request); r.verb == dequeue {
			lastTaken[r.value] = max(lastTaken[r.value], o.Return)
		}
	}
	for _, o := range operations {
		r := o.Input.(request)
		if taken, ever := lastTaken[r.value]; r.inDoubt {
			if r.verb == enqueue && !ever || r.verb == dequeue && taken > o.Return {
				continue
			}
			o.Return = math.MaxInt64
		}
		resolved = append(resolved, o)
	}
	return resolved
}

func (h *history) check(model porcupine.Model) error {
	if result := porcupine.CheckOperationsTimeout(model, resolveDoubts(h.operations), patience); result != porcupine.Ok {
		return fmt.Errorf("the check for linearizability of %d operations says %s", len(h.operations), result)
	}
	return nil
}

func TestModelsFindPlantedFaults(t *testing.T) {
	type step struct {
		request
		call, end int64
	}
	sure := func(v verb, value int, call int64) step { return step{request{v, value, false}, call, call + 10} }
	doubt := func(v verb, value int, call int64) step { return step{request{v, value, true}, call, call + 10} }
	for name, c := range map[string]struct {
		model porcupine.Model
		steps []step
		legal bool
	}{
		"enqueues at once, in either order": {fifo, []step{sure(enqueue, 1, 0), sure(enqueue, 2, 5), sure(dequeue, 2, 20), sure(dequeue, 1, 40)}, true},
		"an enqueue in doubt comes late":    {fifo, []step{doubt(enqueue, 1, 0), sure(enqueue, 2, 20), sure(dequeue, 2, 40), sure(dequeue, 1, 60)}, true},
		"an enqueue in doubt never comes":   {fifo, []step{doubt(enqueue, 1, 0), sure(enqueue, 2, 20), sure(dequeue, 2, 40)}, true},
		"a dequeue in doubt is undone":      {fifo, []step{sure(enqueue, 1, 0), doubt(dequeue, 1, 20), sure(dequeue, 1, 40)}, true},
		"reordered":                         {fifo, []step{sure(enqueue, 1, 0), sure(enqueue, 2, 20), sure(dequeue, 2, 40), sure(dequeue, 1, 60)}, false},
		"a confirmed enqueue is lost":       {fifo, []step{sure(enqueue, 1, 0), sure(enqueue, 2, 20), sure(dequeue, 2, 40)}, false},
		"a committed dequeue is undone":     {fifo, []step{sure(enqueue, 1, 0), sure(dequeue, 1, 20), doubt(dequeue, 1, 40)}, false},
		"increments in doubt":               {counter, []step{doubt(increment, 0, 0), sure(increment, 0, 20), doubt(increment, 1, 40), sure(increment, 2, 60)}, true},
		"a committed increment is undone":   {counter, []step{sure(increment, 0, 0), sure(increment, 0, 20)}, false},
		"a stale value is incremented":      {counter, []step{sure(increment, 1, 0), sure(increment, 0, 20)}, false},
	} {
		var h history
		for _, s := range c.steps {
			h.operations = append(h.operations, porcupine.Operation{Input: s.request, Call: s.call, Return: s.end})
		}
		if err := h.check(c.model); (err == nil) != c.legal {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
