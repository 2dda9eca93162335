package oracle

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// matching returns the bindings of an exchange that take a message. If random is set, only one of them gets it.
func (w *walk) matching(exchange Place, key string) (matches []binding, random bool) {
	for _, bound := range w.bindings[exchange] {
		if w.accepts(exchange, bound, key) {
			matches = append(matches, bound)
		}
	}
	kind := w.exchangeType(exchange)
	if kind != "x-consistent-hash" || len(matches) == 0 {
		return matches, kind == "x-local-random" && len(matches) > 1
	}
	if field := w.options[exchange].hashed; field != "" {
		if key = ""; w.fields[field] != nil {
			key = fmt.Sprint(w.fields[field])
		}
	}
	// The bindings race. Each takes an exponentially distributed time, at a rate of its weight.
	finish := func(bound binding) float64 {
		weight, _ := strconv.Atoi(cmp.Or(bound.key, "1"))
		return -math.Log(math.Ldexp(float64(rendezvous(key, bound.target)>>12)+0.5, -52)) / float64(weight)
	}
	return []binding{slices.MinFunc(matches, func(a, b binding) int { return cmp.Compare(finish(a), finish(b)) })}, false
}

// enqueueChoosing is enqueue for some queues that are certain, and one more out of each of the choices.
func (w *walk) enqueueChoosing(certain []entry, choices [][]entry, key string) []Outcome {
	if len(choices) == 0 {
		return w.enqueue(certain, key)
	}
	var outcomes []Outcome
	for _, chosen := range choices[0] {
		queues := certain
		if !slices.ContainsFunc(certain, func(other entry) bool { return other.place == chosen.place }) {
			queues = append(slices.Clip(certain), chosen)
		}
		if len(outcomes) <= maxOutcomes {
			outcomes = append(outcomes, w.enqueueChoosing(queues, choices[1:], key)...)
		}
	}
	return either(outcomes)
}
