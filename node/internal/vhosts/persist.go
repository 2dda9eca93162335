package vhosts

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

// Save stores the definition of a durable queue.
func (q *Queue) Save(tx *store.Tx) {
	if q.Durable() {
		stored := append(q.Spec.AllOptions(), props.Table{
			{Name: "vhost", Value: q.Host.Name}, {Name: "name", Value: q.Spec.Name},
			{Name: "auto-delete", Value: q.Spec.AutoDelete}, {Name: "declared", Value: q.declared},
			{Name: "arguments", Value: string(q.Spec.Arguments)}, {Name: "promoted", Value: q.Spec.Promoted},
		}...)
		if q.deleting {
			stored = stored.Set("deleting", true)
		}
		tx.Put(queuePrefix+q.StoreName(), props.AppendTable(nil, stored))
	}
}

func (set *Set) load(tx *store.Tx) error {
	kept := map[string]*queue.Queue{}
	steps := []struct {
		prefix  string
		restore func(*Vhost, props.Table) error
	}{
		{routing.ExchangePrefix, func(host *Vhost, t props.Table) error {
			spec, declared := routing.ReadExchange(t)
			added := host.AddExchange(spec)
			added.Declared, added.Deleting = declared, t.Flag("deleting")
			return nil
		}},
		{queuePrefix, func(host *Vhost, t props.Table) error {
			q := host.AddQueue(tx, routing.ReadQueueSpec(t))
			q.Spec.Arguments, q.Spec.Promoted = routing.Arguments(t.Text("arguments")), t.Flag("promoted")
			q.declared, q.deleting, kept[q.StoreName()] = t.Flag("declared"), t.Flag("deleting"), q.Queue
			return nil
		}},
		{subscriptionPrefix, func(host *Vhost, t props.Table) error {
			host.restoreSubscription(tx, t)
			return nil
		}},
		{routing.BindingPrefix, func(host *Vhost, t props.Table) error {
			spec, wantsRetained, err := routing.ReadBinding(t)
			if err == nil && host.hasEnds(spec) {
				restored := host.Bind(tx, spec)
				restored.ByClient, restored.WantsRetained = true, wantsRetained
			}
			return err
		}},
	}
	for _, step := range steps {
		for _, key := range tx.Keys(step.prefix) {
			table, err := records.ReadTable(tx, key)
			if err == nil {
				err = step.restore(set.Ensure(table.Text("vhost")), table)
			}
			if err != nil {
				return err
			}
		}
	}
	loaded, err := set.engine.Load(tx, kept, func(storeName string) *queue.Queue { return set.reviveQueue(tx, storeName) })
	set.Inventory.totals.Counts.Add(loaded, -1) // so that all start from zero
	for _, name := range set.engine.DeadLetterVhosts() {
		set.Ensure(name)
	}
	if err == nil {
		for _, host := range set.vhosts {
			host.finishDeletions(tx)
		}
	}
	return err
}

// reviveQueue gives messages whose queue's definition was lost a plain queue of the same name.
func (set *Set) reviveQueue(tx *store.Tx, storeName string) *queue.Queue {
	length, rest, _ := strings.Cut(storeName, ":")
	n, err := strconv.Atoi(length)
	if err != nil || n >= len(rest) {
		return nil
	}
	q := set.Ensure(rest[:n]).AddQueue(tx, routing.QueueSpec{Name: rest[n+1:], Durable: true})
	q.Save(tx)
	set.logger.Warn("a queue's definition was lost, so its messages are in a plain durable queue", "vhost", rest[:n], "queue", q.Spec.Name)
	return q.Queue
}
