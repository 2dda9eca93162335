package broker

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

// Each definition is a store value that holds a field table, so a later release can add fields.
const (
	exchangePrefix = "broker/exchange/"
	queuePrefix    = "broker/queue/"
	bindingPrefix  = "broker/binding/"
	statePrefix    = "broker/state/"
	listPrefix     = "queue/"
	bandPrefix     = "priority/" // then the priority as one byte
	delayedPrefix  = "delayed/"
)

func storeName(vhost, name string) string { return fmt.Sprintf("%d:%s/%s", len(vhost), vhost, name) }

func (q *Queue) storeName() string { return storeName(q.vhost.name, q.spec.Name) }

func (q *Queue) listName(priority int) string {
	if priority == 0 {
		return listPrefix + q.storeName()
	}
	return bandPrefix + string([]byte{byte(priority)}) + q.storeName()
}

func (e *exchange) storeKey() string { return exchangePrefix + storeName(e.vhost.name, e.spec.Name) }

func (b *binding) storeKey() string {
	sum := sha256.Sum256([]byte(b.identity))
	return bindingPrefix + storeName(b.source.vhost.name, hex.EncodeToString(sum[:16]))
}

func (b *binding) durable() bool {
	if b.queue != nil {
		return b.source.spec.Durable && b.queue.durable()
	}
	return b.source.spec.Durable && b.exchange.spec.Durable
}

func (e *exchange) save(tx *store.Tx) {
	if e.spec.Durable {
		tx.Put(e.storeKey(), props.AppendTable(nil, props.Table{
			{Name: "vhost", Value: e.vhost.name}, {Name: "name", Value: e.spec.Name}, {Name: "type", Value: e.spec.Type},
			{Name: "auto-delete", Value: e.spec.AutoDelete}, {Name: "internal", Value: e.spec.Internal},
			{Name: "alternate", Value: e.spec.Alternate}, {Name: "delayed", Value: e.spec.Delayed}, {Name: "dedupe", Value: e.spec.Dedupe},
			{Name: "declared", Value: e.declared}, {Name: "arguments", Value: string(e.spec.Arguments)},
		}))
	}
}

func (e *exchange) forget(tx *store.Tx) {
	if e.spec.Durable {
		tx.Delete(e.storeKey())
	}
}

func (q *Queue) save(tx *store.Tx) {
	if q.durable() {
		tx.Put(queuePrefix+q.storeName(), props.AppendTable(nil, append(q.spec.options(), props.Table{
			{Name: "vhost", Value: q.vhost.name}, {Name: "name", Value: q.spec.Name},
			{Name: "auto-delete", Value: q.spec.AutoDelete}, {Name: "declared", Value: q.declared},
			{Name: "arguments", Value: string(q.spec.Arguments)}, {Name: "promoted", Value: q.spec.promoted},
		}...)))
	}
}

func (q *Queue) saveState(tx *store.Tx) {
	q.unsaved = false
	if q.durable() && !q.deleted {
		tx.Put(statePrefix+q.storeName(), props.AppendTable(nil, props.Table{
			{Name: "serving", Value: q.serving != servingOff}, {Name: "seen", Value: int64(max(q.seenKey, q.handedKey))},
			{Name: "expired", Value: q.counts.expired}, {Name: "overflowed", Value: q.counts.overflowed},
			{Name: "discarded", Value: q.counts.discarded}, {Name: "refused", Value: q.counts.refused}, {Name: "damaged", Value: q.counts.damaged},
		}))
	}
}

func (q *Queue) forget(tx *store.Tx) {
	if q.durable() {
		tx.Delete(queuePrefix + q.storeName())
		tx.Delete(statePrefix + q.storeName())
		q.forgetAllReturns(tx)
	}
}

func (b *binding) save(tx *store.Tx) {
	if b.byClient && b.durable() {
		stored := props.Table{
			{Name: "vhost", Value: b.source.vhost.name}, {Name: "source", Value: b.spec.Source}, {Name: "target", Value: b.spec.Target},
			{Name: "to-exchange", Value: b.spec.ToExchange}, {Name: "key", Value: b.spec.Key}, {Name: "arguments", Value: b.spec.Arguments},
		}
		if b.wantsRetained {
			stored = stored.Set("retained", true)
		}
		if b.spec.Where != nil {
			stored = stored.Set("where", b.spec.Where.String())
		}
		tx.Put(b.storeKey(), props.AppendTable(nil, stored))
	}
}

// forget withdraws the clients' claim on a binding. The topology's is never stored.
func (b *binding) forget(tx *store.Tx) {
	if b.byClient && b.durable() {
		tx.Delete(b.storeKey())
	}
	b.byClient = false
	b.source.vhost.binders.forget(tx, b)
}

func (b *Broker) load(tx *store.Tx) error {
	kept := map[string]*Queue{}
	steps := []struct {
		prefix  string
		restore func(*vhost, props.Table) error
	}{
		{exchangePrefix, func(host *vhost, t props.Table) error {
			host.addExchange(ExchangeSpec{
				Name: text(t, "name"), Type: text(t, "type"), Durable: true, AutoDelete: flag(t, "auto-delete"), Internal: flag(t, "internal"),
				Alternate: text(t, "alternate"), Delayed: flag(t, "delayed"), Dedupe: flag(t, "dedupe"), Arguments: Arguments(text(t, "arguments")),
			}).declared = flag(t, "declared")
			return nil
		}},
		{queuePrefix, func(host *vhost, t props.Table) error {
			queue := host.addQueue(tx, readQueueSpec(t))
			queue.spec.Arguments, queue.spec.promoted = Arguments(text(t, "arguments")), flag(t, "promoted")
			queue.declared, kept[queue.storeName()] = flag(t, "declared"), queue
			return nil
		}},
		{subscriptionPrefix, func(host *vhost, t props.Table) error {
			host.restoreSubscription(tx, t)
			return nil
		}},
		{bindingPrefix, func(host *vhost, t props.Table) error {
			spec := BindingSpec{Source: text(t, "source"), Target: text(t, "target"), ToExchange: flag(t, "to-exchange"), Key: text(t, "key")}
			arguments, _ := t.Get("arguments")
			spec.Arguments, _ = arguments.(props.Table)
			if where := text(t, "where"); where != "" {
				var err error
				if spec.Where, err = match.ParseSelector(where); err != nil {
					return err
				}
			}
			if host.hasEnds(spec) {
				restored := host.bind(tx, spec)
				restored.byClient, restored.wantsRetained = true, flag(t, "retained")
			}
			return nil
		}},
	}
	for _, step := range steps {
		for _, key := range tx.Keys(step.prefix) {
			table, err := readTable(tx, key)
			if err == nil {
				err = step.restore(b.ensureVhost(text(table, "vhost")), table)
			}
			if err != nil {
				return err
			}
		}
	}
	if err := b.loadBinders(tx); err != nil {
		return err
	}
	b.attachLists(tx, kept)
	for _, queue := range kept {
		if err := queue.loadState(tx); err != nil {
			return err
		}
	}
	loadReturns(tx, kept)
	b.deadLetters.load(tx)
	return nil
}

// attachLists gives each durable queue its lists, and drops those of queues that did not last.
func (b *Broker) attachLists(tx *store.Tx, queues map[string]*Queue) {
	for _, prefix := range []string{listPrefix, bandPrefix, delayedPrefix} {
		for _, name := range tx.Lists(prefix) {
			owner, priority := strings.TrimPrefix(name, prefix), 0
			if prefix == bandPrefix {
				owner, priority = owner[1:], int(owner[0])
			}
			if queues[owner] == nil && tx.Incomplete() && tx.List(name).Len() > 0 {
				if queue := b.reviveQueue(tx, owner); queue != nil {
					queues[owner] = queue
				}
			}
			switch queue := queues[owner]; {
			case queue == nil:
				tx.Drop(tx.List(name))
			case prefix == delayedPrefix:
				queue.openDelays(tx)
			default:
				queue.lastKey = max(queue.lastKey, queue.band(tx, priority).list.Last())
			}
		}
	}
}

func (q *Queue) loadState(tx *store.Tx) error {
	state, err := readTable(tx, statePrefix+q.storeName())
	if err != nil {
		return err
	}
	q.seenKey = uint64(number(state, "seen"))
	q.lastKey = max(q.seenKey, q.lastKey)
	q.visibleKey = q.lastKey
	q.counts = counts{number(state, "expired"), number(state, "overflowed"), number(state, "discarded"), number(state, "refused"), number(state, "damaged")}
	q.vhost.broker.totals.exclude(q.counts)
	if flag(state, "serving") || tx.Incomplete() { // removals may have been lost
		q.seenKey = q.lastKey
		q.saveState(tx)
	}
	q.dropDamaged(tx)
	q.measure(tx)
	return nil
}

func readQueueSpec(t props.Table) QueueSpec {
	spec := QueueSpec{
		Name: text(t, "name"), Durable: true, AutoDelete: flag(t, "auto-delete"),
		MaxLength: given[int64](t, "x-max-length"), MaxBytes: given[int64](t, "x-max-length-bytes"),
		DeadLetter: given[string](t, "x-dead-letter-exchange"), DeadLetterKey: given[string](t, "x-dead-letter-routing-key"),
		MessageTTL: givenMillis(t, "x-message-ttl"), Expires: givenMillis(t, "x-expires"), MaxAge: givenMillis(t, "x-max-age"),
		DeliveryLimit: given[int64](t, "x-delivery-limit"), MaxPriority: given[int64](t, "x-max-priority"),
		Type: given[string](t, "x-queue-type"), SingleActive: given[bool](t, "x-single-active-consumer"),
		Dispatch: given[string](t, "x-dispatch"), GroupBy: given[string](t, "x-group-by"),
		Durability: (*Durability)(given[string](t, "x-durability")), Dedupe: given[bool](t, "x-dedupe"),
	}
	if at := slices.Index(OverflowNames, text(t, "x-overflow")); at >= 0 {
		spec.Overflow = new(Overflow(at))
	}
	return spec
}

func readTable(tx *store.Tx, key string) (props.Table, error) {
	value, ok := tx.Get(key)
	if !ok {
		return nil, nil
	}
	table, _, err := props.ReadTable(value)
	if err != nil {
		return nil, fmt.Errorf("read %q: %w", key, err)
	}
	return table, nil
}

func given[T any](t props.Table, name string) *T {
	value, _ := t.Get(name)
	if typed, ok := value.(T); ok {
		return &typed
	}
	return nil
}

func givenMillis(t props.Table, name string) *time.Duration {
	if millis := given[int64](t, name); millis != nil {
		return new(time.Duration(*millis) * time.Millisecond)
	}
	return nil
}

func text(t props.Table, name string) string {
	value, _ := t.Get(name)
	typed, _ := value.(string)
	return typed
}

func flag(t props.Table, name string) bool {
	value, _ := t.Get(name)
	return value == true
}

func number(t props.Table, name string) int64 {
	value, _ := t.Get(name)
	typed, _ := props.Integer(value)
	return typed
}
