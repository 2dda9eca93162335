package wire

import "github.com/ferrymq/ferry/node/internal/props"

// BasicQos is basic.qos.
type BasicQos struct {
	PrefetchBytes uint32
	PrefetchCount uint16
	Global        bool
}

func (m *BasicQos) fields(c *codec) {
	number(c, &m.PrefetchBytes, 4)
	number(c, &m.PrefetchCount, 2)
	c.bits(&m.Global)
}

// BasicQosOk is basic.qos-ok.
type BasicQosOk struct{ noArguments }

// BasicConsume is basic.consume.
type BasicConsume struct {
	Queue, ConsumerTag                string
	NoLocal, NoAck, Exclusive, NoWait bool
	Arguments                         props.Table
}

func (m *BasicConsume) fields(c *codec) {
	c.ticket()
	c.short(&m.Queue)
	c.short(&m.ConsumerTag)
	c.bits(&m.NoLocal, &m.NoAck, &m.Exclusive, &m.NoWait)
	c.table(&m.Arguments)
}

// BasicConsumeOk is basic.consume-ok.
type BasicConsumeOk struct{ ConsumerTag string }

func (m *BasicConsumeOk) fields(c *codec) { c.short(&m.ConsumerTag) }

// BasicCancel is basic.cancel.
type BasicCancel struct {
	ConsumerTag string
	NoWait      bool
}

func (m *BasicCancel) fields(c *codec) {
	c.short(&m.ConsumerTag)
	c.bits(&m.NoWait)
}

// BasicCancelOk is basic.cancel-ok.
type BasicCancelOk struct{ ConsumerTag string }

func (m *BasicCancelOk) fields(c *codec) { c.short(&m.ConsumerTag) }

// BasicPublish is basic.publish.
type BasicPublish struct {
	Exchange, Key        string
	Mandatory, Immediate bool
}

func (m *BasicPublish) fields(c *codec) {
	c.ticket()
	c.short(&m.Exchange)
	c.short(&m.Key)
	c.bits(&m.Mandatory, &m.Immediate)
}

// BasicReturn is basic.return.
type BasicReturn struct {
	Code                Code
	Text, Exchange, Key string
}

func (m *BasicReturn) fields(c *codec) {
	number(c, &m.Code, 2)
	c.short(&m.Text)
	c.short(&m.Exchange)
	c.short(&m.Key)
}

// BasicDeliver is basic.deliver.
type BasicDeliver struct {
	ConsumerTag   string
	Tag           uint64
	Redelivered   bool
	Exchange, Key string
}

func (m *BasicDeliver) fields(c *codec) {
	c.short(&m.ConsumerTag)
	number(c, &m.Tag, 8)
	c.bits(&m.Redelivered)
	c.short(&m.Exchange)
	c.short(&m.Key)
}

// BasicGet is basic.get.
type BasicGet struct {
	Queue string
	NoAck bool
}

func (m *BasicGet) fields(c *codec) {
	c.ticket()
	c.short(&m.Queue)
	c.bits(&m.NoAck)
}

// BasicGetOk is basic.get-ok.
type BasicGetOk struct {
	Tag           uint64
	Redelivered   bool
	Exchange, Key string
	Messages      uint32
}

func (m *BasicGetOk) fields(c *codec) {
	number(c, &m.Tag, 8)
	c.bits(&m.Redelivered)
	c.short(&m.Exchange)
	c.short(&m.Key)
	number(c, &m.Messages, 4)
}

// BasicGetEmpty is basic.get-empty.
type BasicGetEmpty struct{}

func (*BasicGetEmpty) fields(c *codec) { c.short(new(string)) }

// BasicAck is basic.ack.
type BasicAck struct {
	Tag      uint64
	Multiple bool
}

func (m *BasicAck) fields(c *codec) {
	number(c, &m.Tag, 8)
	c.bits(&m.Multiple)
}

// BasicReject is basic.reject.
type BasicReject struct {
	Tag     uint64
	Requeue bool
}

func (m *BasicReject) fields(c *codec) {
	number(c, &m.Tag, 8)
	c.bits(&m.Requeue)
}

// BasicRecoverAsync is basic.recover-async.
type BasicRecoverAsync struct{ Requeue bool }

func (m *BasicRecoverAsync) fields(c *codec) { c.bits(&m.Requeue) }

// BasicRecover is basic.recover.
type BasicRecover struct{ Requeue bool }

func (m *BasicRecover) fields(c *codec) { c.bits(&m.Requeue) }

// BasicRecoverOk is basic.recover-ok.
type BasicRecoverOk struct{ noArguments }

// BasicNack is basic.nack.
type BasicNack struct {
	Tag               uint64
	Multiple, Requeue bool
}

func (m *BasicNack) fields(c *codec) {
	number(c, &m.Tag, 8)
	c.bits(&m.Multiple, &m.Requeue)
}

// ConfirmSelect is confirm.select.
type ConfirmSelect struct{ NoWait bool }

func (m *ConfirmSelect) fields(c *codec) { c.bits(&m.NoWait) }

// ConfirmSelectOk is confirm.select-ok.
type ConfirmSelectOk struct{ noArguments }

// TxSelect is tx.select.
type TxSelect struct{ noArguments }

// TxSelectOk is tx.select-ok.
type TxSelectOk struct{ noArguments }

// TxCommit is tx.commit.
type TxCommit struct{ noArguments }

// TxCommitOk is tx.commit-ok.
type TxCommitOk struct{ noArguments }

// TxRollback is tx.rollback.
type TxRollback struct{ noArguments }

// TxRollbackOk is tx.rollback-ok.
type TxRollbackOk struct{ noArguments }
