package routing

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

// Each stored exchange and binding is a field table under one of these, so a later release can add fields.
const (
	ExchangePrefix = "broker/exchange/"
	BindingPrefix  = "broker/binding/"
)

// ReadExchange reads what Exchange.Save wrote.
func ReadExchange(t props.Table) (spec ExchangeSpec, declared bool) {
	return ExchangeSpec{
		Name: t.Text("name"), Type: t.Text("type"), Durable: true, AutoDelete: t.Flag("auto-delete"), Internal: t.Flag("internal"),
		Alternate: t.Text("alternate"), Delayed: t.Flag("delayed"), Dedupe: t.Flag("dedupe"), Arguments: Arguments(t.Text("arguments")),
		HashHeader: t.Text("hash-header"), HashProperty: t.Text("hash-property"),
	}, t.Flag("declared")
}

// ReadBinding reads what Binding.Save wrote.
func ReadBinding(t props.Table) (spec BindingSpec, wantsRetained bool, err error) {
	spec = BindingSpec{
		Source: t.Text("source"), Target: t.Text("target"), ToExchange: t.Flag("to-exchange"), Key: t.Text("key"),
		Arguments: ValueOf(props.Given[props.Table](t, "arguments")),
	}
	if where := t.Text("where"); where != "" {
		spec.Where, err = match.ParseSelector(where)
	}
	return spec, t.Flag("retained"), err
}
func (e *Exchange[Q]) storeKey() string {
	return ExchangePrefix + records.Name(e.vhost, e.Spec.Name)
}

func (b *Binding[Q]) storeKey() string {
	sum := sha256.Sum256([]byte(b.Identity))
	return BindingPrefix + records.Name(b.Source.vhost, hex.EncodeToString(sum[:16]))
}

// Durable reports whether both ends outlast a restart.
func (b *Binding[Q]) Durable() bool {
	if !b.Spec.ToExchange {
		return b.Source.Spec.Durable && b.Queue.Durable()
	}
	return b.Source.Spec.Durable && b.Exchange.Spec.Durable
}

// Save stores a durable exchange.
func (e *Exchange[Q]) Save(tx *store.Tx) {
	if e.Spec.Durable {
		stored := props.Table{
			{Name: "vhost", Value: e.vhost}, {Name: "name", Value: e.Spec.Name}, {Name: "type", Value: e.Spec.Type},
			{Name: "auto-delete", Value: e.Spec.AutoDelete}, {Name: "internal", Value: e.Spec.Internal},
			{Name: "alternate", Value: e.Spec.Alternate}, {Name: "delayed", Value: e.Spec.Delayed}, {Name: "dedupe", Value: e.Spec.Dedupe},
			{Name: "declared", Value: e.Declared}, {Name: "arguments", Value: string(e.Spec.Arguments)},
		}
		if e.Spec.Type == ConsistentHash {
			stored = stored.Set("hash-header", e.Spec.HashHeader).Set("hash-property", e.Spec.HashProperty)
		}
		if e.Deleting && !e.Declared {
			stored = stored.Set("deleting", true)
		}
		tx.Put(e.storeKey(), props.AppendTable(nil, stored))
	}
}

// Forget undoes Save.
func (e *Exchange[Q]) Forget(tx *store.Tx) {
	if e.Spec.Durable {
		tx.Delete(e.storeKey())
	}
}

// Save stores a durable binding that a client has made.
func (b *Binding[Q]) Save(tx *store.Tx) {
	if b.ByClient && b.Durable() {
		stored := props.Table{
			{Name: "vhost", Value: b.Source.vhost}, {Name: "source", Value: b.Spec.Source}, {Name: "target", Value: b.Spec.Target},
			{Name: "to-exchange", Value: b.Spec.ToExchange}, {Name: "key", Value: b.Spec.Key}, {Name: "arguments", Value: b.Spec.Arguments},
		}
		if b.WantsRetained {
			stored = stored.Set("retained", true)
		}
		if b.Spec.Where != nil {
			stored = stored.Set("where", b.Spec.Where.String())
		}
		tx.Put(b.storeKey(), props.AppendTable(nil, stored))
	}
}

// Forget withdraws the clients' claim on a binding. The topology's is never stored.
func (b *Binding[Q]) Forget(tx *store.Tx) {
	if b.ByClient && b.Durable() {
		tx.Delete(b.storeKey())
	}
	b.ByClient = false
}
