package broker

import (
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Each definition is a store value that holds a field table, so a later release can add fields.
const (
	queuePrefix = "broker/queue/"
)

func (q *Queue) save(tx *store.Tx) {
	if q.Durable() {
		tx.Put(queuePrefix+q.StoreName(), props.AppendTable(nil, append(q.Spec.AllOptions(), props.Table{
			{Name: "vhost", Value: q.vhost.name}, {Name: "name", Value: q.Spec.Name},
			{Name: "auto-delete", Value: q.Spec.AutoDelete}, {Name: "declared", Value: q.declared},
			{Name: "arguments", Value: string(q.Spec.Arguments)}, {Name: "promoted", Value: q.Spec.Promoted},
		}...)))
	}
}

func (b *Broker) load(tx *store.Tx) error {
	kept := map[string]*queue.Queue{}
	steps := []struct {
		prefix  string
		restore func(*vhost, props.Table) error
	}{
		{routing.ExchangePrefix, func(host *vhost, t props.Table) error {
			spec, declared := routing.ReadExchange(t)
			host.addExchange(spec).Declared = declared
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
		{routing.BindingPrefix, func(host *vhost, t props.Table) error {
			spec, wantsRetained, err := routing.ReadBinding(t)
			if err == nil && host.hasEnds(spec) {
				restored := host.bind(tx, spec)
				restored.ByClient, restored.WantsRetained = true, wantsRetained
			}
			return err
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
	b.Inventory.totals.Counts.Add(loaded, -1) // so that all start from zero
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
