package broker

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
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

func (q *Queue) storeName() string { return records.Name(q.vhost.name, q.spec.Name) }

func (q *Queue) listName(priority int) string {
	if priority == 0 {
		return listPrefix + q.storeName()
	}
	return bandPrefix + string([]byte{byte(priority)}) + q.storeName()
}

func (e *exchange) storeKey() string {
	return exchangePrefix + records.Name(e.vhost.name, e.spec.Name)
}

func (b *binding) storeKey() string {
	sum := sha256.Sum256([]byte(b.identity))
	return bindingPrefix + records.Name(b.source.vhost.name, hex.EncodeToString(sum[:16]))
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
		tx.Put(queuePrefix+q.storeName(), props.AppendTable(nil, append(q.spec.AllOptions(), props.Table{
			{Name: "vhost", Value: q.vhost.name}, {Name: "name", Value: q.spec.Name},
			{Name: "auto-delete", Value: q.spec.AutoDelete}, {Name: "declared", Value: q.declared},
			{Name: "arguments", Value: string(q.spec.Arguments)}, {Name: "promoted", Value: q.spec.Promoted},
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
			host.addExchange(routing.ExchangeSpec{
				Name: t.Text("name"), Type: t.Text("type"), Durable: true, AutoDelete: t.Flag("auto-delete"), Internal: t.Flag("internal"),
				Alternate: t.Text("alternate"), Delayed: t.Flag("delayed"), Dedupe: t.Flag("dedupe"), Arguments: routing.Arguments(t.Text("arguments")),
			}).declared = t.Flag("declared")
			return nil
		}},
		{queuePrefix, func(host *vhost, t props.Table) error {
			queue := host.addQueue(tx, routing.ReadQueueSpec(t))
			queue.spec.Arguments, queue.spec.Promoted = routing.Arguments(t.Text("arguments")), t.Flag("promoted")
			queue.declared, kept[queue.storeName()] = t.Flag("declared"), queue
			return nil
		}},
		{subscriptionPrefix, func(host *vhost, t props.Table) error {
			host.restoreSubscription(tx, t)
			return nil
		}},
		{bindingPrefix, func(host *vhost, t props.Table) error {
			spec := routing.BindingSpec{Source: t.Text("source"), Target: t.Text("target"), ToExchange: t.Flag("to-exchange"), Key: t.Text("key")}
			arguments, _ := t.Get("arguments")
			spec.Arguments, _ = arguments.(props.Table)
			if where := t.Text("where"); where != "" {
				var err error
				if spec.Where, err = match.ParseSelector(where); err != nil {
					return err
				}
			}
			if host.hasEnds(spec) {
				restored := host.bind(tx, spec)
				restored.byClient, restored.wantsRetained = true, t.Flag("retained")
			}
			return nil
		}},
	}
	for _, step := range steps {
		for _, key := range tx.Keys(step.prefix) {
			table, err := records.ReadTable(tx, key)
			if err == nil {
				err = step.restore(b.ensureVhost(table.Text("vhost")), table)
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
	state, err := records.ReadTable(tx, statePrefix+q.storeName())
	if err != nil {
		return err
	}
	q.seenKey = uint64(state.Number("seen"))
	q.lastKey = max(q.seenKey, q.lastKey)
	q.visibleKey = q.lastKey
	q.counts = counts{state.Number("expired"), state.Number("overflowed"), state.Number("discarded"), state.Number("refused"), state.Number("damaged")}
	q.vhost.broker.totals.exclude(q.counts)
	if state.Flag("serving") || tx.Incomplete() { // removals may have been lost
		q.seenKey = q.lastKey
		q.saveState(tx)
	}
	q.dropDamaged(tx)
	q.measure(tx)
	return nil
}
