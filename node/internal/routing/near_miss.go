package routing

import (
	"iter"
	"slices"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

// withoutEffect are RabbitMQ's arguments for clustering and file layout, which Ferry has no use for.
var withoutEffect = []string{
	"x-queue-version", "x-queue-master-locator", "x-queue-leader-locator", "x-ha-policy", "x-ha-policy-params", "x-cancel-on-ha-failover",
	"x-quorum-initial-group-size", "x-quorum-target-group-size", "x-initial-cluster-size", "x-dead-letter-strategy", "x-queue-mode",
	"x-max-in-memory-length", "x-max-in-memory-bytes", "x-stream-max-segment-size-bytes", "x-stream-filter-size-bytes",
}

// The names of the arguments that have an effect on each kind of thing.
var (
	ExchangeArgumentNames = []string{"alternate-exchange", "x-dedupe", "x-delayed-type", "hash-header", "hash-property"}
	ConsumerArgumentNames = []string{"x-priority", "x-selector", "x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered", "x-consumer-timeout"}
	QueueArgumentNames    = func() []string {
		names := []string{"x-subscription-exchange", "x-subscription-topic"}
		for _, option := range QueueOptions {
			names = append(names, option.Name)
		}
		return names
	}()
)

// maxJudged bounds the work of one declaration.
const maxJudged = 64

// NearMisses yields each argument whose name is not one of the known ones but is close to one, and the name that it is close to.
func (a Arguments) NearMisses(known []string) iter.Seq2[string, string] {
	return func(yield func(given, meant string) bool) {
		table := a.Table()
		for _, argument := range table[:min(len(table), maxJudged)] {
			if slices.Contains(known, argument.Name) || slices.Contains(withoutEffect, argument.Name) {
				continue
			}
			if meant, near := tomlfile.Nearest(argument.Name, known); near && !yield(argument.Name, meant) {
				return
			}
		}
	}
}
