package broker

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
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
)

func (e *exchange) storeKey() string {
	return exchangePrefix + records.Name(e.vhost.name, e.spec.Name)
}

func (b *binding) storeKey() string {
	sum := sha256.Sum256([]byte(b.identity))
	return bindingPrefix + records.Name(b.source.vhost.name, hex.EncodeToString(sum[:16]))
}

func (b *binding) durable() bool {
	if b.queue != nil {
		return b.source.spec.Durable && b.queue.Durable()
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
	if q.Durable() {
		tx.Put(queuePrefix+q.StoreName(), props.AppendTable(nil, append(q.Spec.AllOptions(), props.Table{
			{Name: "vhost", Value: q.vhost.name}, {Name: "name", Value: q.Spec.Name},
			{Name: "auto-delete", Value: q.Spec.AutoDelete}, {Name: "declared", Value: q.declared},
			{Name: "arguments", Value: string(q.Spec.Arguments)}, {Name: "promoted", Value: q.Spec.Promoted},
		}...)))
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
	kept := map[string]*queue.Queue{}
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
			q := host.addQueue(tx, routing.ReadQueueSpec(t))
			q.Spec.Arguments, q.Spec.Promoted = routing.Arguments(t.Text("arguments")), t.Flag("promoted")
			q.declared, kept[q.StoreName()] = t.Flag("declared"), q.Queue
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
	loaded, err := b.engine.Load(tx, kept, func(storeName string) *queue.Queue { return b.reviveQueue(tx, storeName) })
	b.totals.Counts.Add(loaded, -1) // so that all start from zero
	for _, name := range b.engine.DeadLetterVhosts() {
		b.ensureVhost(name)
	}
	return err
}

// reviveQueue gives messages whose queue's definition was lost a plain queue of the same name.
func (b *Broker) reviveQueue(tx *store.Tx, storeName string) *queue.Queue {
	length, rest, _ := strings.Cut(storeName, ":")
	n, err := strconv.Atoi(length)
	if err != nil || n >= len(rest) {
		return nil
	}
	q := b.ensureVhost(rest[:n]).addQueue(tx, routing.QueueSpec{Name: rest[n+1:], Durable: true})
	q.save(tx)
	b.logger.Warn("a queue's definition was lost, so its messages are in a plain durable queue", "vhost", rest[:n], "queue", q.Spec.Name)
	return q.Queue
}
