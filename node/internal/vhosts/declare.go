package vhosts

import (
	"crypto/rand"
	"strings"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// DefaultExchangeName stands for the default exchange in permissions and listings, as in RabbitMQ.
const DefaultExchangeName = "amq.default"

// Declares reports whether the topology has a queue, whether or not a client has since deleted it.
func (v *Vhost) Declares(queue string) bool {
	_, declared := v.declaredQueues[queue]
	return declared
}

// Redeclare checks a declaration against the topology's queue, which comes back with its bindings if it was deleted.
func (v *Vhost) Redeclare(tx *store.Tx, asked routing.QueueSpec) (queue *Queue, changed bool, err error) {
	if asked.Exclusive {
		return nil, false, v.Locked(asked.Name)
	}
	spec := v.declaredQueues[asked.Name]
	if queue = v.Queues[asked.Name]; queue != nil {
		spec = queue.Spec
	}
	promotes := asked.Is(routing.Quorum) && !spec.Is(routing.Quorum)
	if promotes {
		spec = spec.Promote()
	}
	if err := v.Inequivalent("queue", asked.Name, spec.CompareEffect(asked, v.set.durability)); err != nil {
		return nil, false, err
	}
	switch {
	case queue == nil:
		queue = v.adoptQueue(tx, spec)
		v.addDeclaredBindings(tx)
	case promotes:
		queue.Respecify(tx, spec)
		queue.Save(tx)
	default:
		return queue, false, nil
	}
	return queue, true, nil
}

// Inequivalent is the refusal of a declaration that differs from what exists, or nil.
func (v *Vhost) Inequivalent(kind, name string, m routing.Mismatch) error {
	if m.Setting == "" {
		return nil
	}
	return errs.Newf(errs.PreconditionFailed, "inequivalent arg '%s' for %s '%s' in vhost '%s': received '%v' but current is '%v'",
		m.Setting, kind, name, v.Name, m.Got, m.Want)
}

// QueueInfo is the answer to declaring a queue.
type QueueInfo struct {
	Name      string
	Ready     int
	Consumers int
}

// entryName names an exchange or a queue of the topology.
type entryName struct {
	queue bool
	name  string
}

// WithoutExpected takes out of a client's arguments those that the topology's entry for a queue or an exchange expects and overrides.
// It needs no lock.
func (v *Vhost) WithoutExpected(isQueue bool, name string, given props.Table) (kept props.Table) {
	entry, all := entryName{isQueue, name}, v.clientArguments.Load()
	if all == nil || (*all)[entry] == nil {
		return given
	}
	for _, argument := range given {
		value, listed := (*all)[entry].Get(argument.Name)
		isType := argument.Name == "x-queue-type" || argument.Name == "x-delayed-type" // these say how to read the others
		if isType || !listed || value != routing.AnyValue && !routing.SameValue(value, argument.Value) {
			kept = append(kept, argument)
		}
	}
	return kept
}

// ReservedPrefix starts the names that only the broker may give.
const ReservedPrefix = "amq."

// GeneratedName makes up a name for a queue.
func GeneratedName() string { return ReservedPrefix + "gen-" + rand.Text() }

// ErrDefaultExchange refuses what cannot be done to the default exchange.
var ErrDefaultExchange = errs.Newf(errs.AccessRefused, "operation not permitted on the default exchange")

// Fleeting reports whether a queue's name is one that the broker made up, so that nobody can declare it again.
func Fleeting(queue string) bool { return strings.HasPrefix(queue, ReservedPrefix) }
