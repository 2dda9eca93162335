package wire

import "github.com/ferrymq/ferry/node/internal/props"

// Binding leads from the exchange Source to the queue or exchange Target.
type Binding struct {
	Target, Source, Key string
	NoWait              bool
	Arguments           props.Table
}

func (b *Binding) fields(c *codec) {
	c.ticket()
	c.short(&b.Target)
	c.short(&b.Source)
	c.short(&b.Key)
	c.bits(&b.NoWait)
	c.table(&b.Arguments)
}

// ExchangeDeclare is exchange.declare.
type ExchangeDeclare struct {
	Exchange, Type                                 string
	Passive, Durable, AutoDelete, Internal, NoWait bool
	Arguments                                      props.Table
}

func (m *ExchangeDeclare) fields(c *codec) {
	c.ticket()
	c.short(&m.Exchange)
	c.short(&m.Type)
	c.bits(&m.Passive, &m.Durable, &m.AutoDelete, &m.Internal, &m.NoWait)
	c.table(&m.Arguments)
}

// ExchangeDeclareOk is exchange.declare-ok.
type ExchangeDeclareOk struct{ noArguments }

// ExchangeDelete is exchange.delete.
type ExchangeDelete struct {
	Exchange         string
	IfUnused, NoWait bool
}

func (m *ExchangeDelete) fields(c *codec) {
	c.ticket()
	c.short(&m.Exchange)
	c.bits(&m.IfUnused, &m.NoWait)
}

// ExchangeDeleteOk is exchange.delete-ok.
type ExchangeDeleteOk struct{ noArguments }

// ExchangeBind is exchange.bind.
type ExchangeBind struct{ Binding }

// ExchangeBindOk is exchange.bind-ok.
type ExchangeBindOk struct{ noArguments }

// ExchangeUnbind is exchange.unbind.
type ExchangeUnbind struct{ Binding }

// ExchangeUnbindOk is exchange.unbind-ok.
type ExchangeUnbindOk struct{ noArguments }

// QueueDeclare is queue.declare.
type QueueDeclare struct {
	Queue                                           string
	Passive, Durable, Exclusive, AutoDelete, NoWait bool
	Arguments                                       props.Table
}

func (m *QueueDeclare) fields(c *codec) {
	c.ticket()
	c.short(&m.Queue)
	c.bits(&m.Passive, &m.Durable, &m.Exclusive, &m.AutoDelete, &m.NoWait)
	c.table(&m.Arguments)
}

// QueueDeclareOk is queue.declare-ok.
type QueueDeclareOk struct {
	Queue               string
	Messages, Consumers uint32
}

func (m *QueueDeclareOk) fields(c *codec) {
	c.short(&m.Queue)
	number(c, &m.Messages, 4)
	number(c, &m.Consumers, 4)
}

// QueueBind is queue.bind.
type QueueBind struct{ Binding }

// QueueBindOk is queue.bind-ok.
type QueueBindOk struct{ noArguments }

// QueuePurge is queue.purge.
type QueuePurge struct {
	Queue  string
	NoWait bool
}

func (m *QueuePurge) fields(c *codec) {
	c.ticket()
	c.short(&m.Queue)
	c.bits(&m.NoWait)
}

// QueuePurgeOk is queue.purge-ok.
type QueuePurgeOk struct{ Messages uint32 }

func (m *QueuePurgeOk) fields(c *codec) { number(c, &m.Messages, 4) }

// QueueDelete is queue.delete.
type QueueDelete struct {
	Queue                     string
	IfUnused, IfEmpty, NoWait bool
}

func (m *QueueDelete) fields(c *codec) {
	c.ticket()
	c.short(&m.Queue)
	c.bits(&m.IfUnused, &m.IfEmpty, &m.NoWait)
}

// QueueDeleteOk is queue.delete-ok.
type QueueDeleteOk struct{ Messages uint32 }

func (m *QueueDeleteOk) fields(c *codec) { number(c, &m.Messages, 4) }

// QueueUnbind is queue.unbind.
type QueueUnbind struct {
	Queue, Exchange, Key string
	Arguments            props.Table
}

func (m *QueueUnbind) fields(c *codec) {
	c.ticket()
	c.short(&m.Queue)
	c.short(&m.Exchange)
	c.short(&m.Key)
	c.table(&m.Arguments)
}

// QueueUnbindOk is queue.unbind-ok.
type QueueUnbindOk struct{ noArguments }
