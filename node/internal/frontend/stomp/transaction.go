package stomp

import (
	"errors"

	"github.com/ferrymq/ferry/node/internal/broker"
)

// Open transactions wait in memory, so all of a connection's are bounded together.
const (
	maxTransactions      = 1024
	maxTransactionFrames = 100_000
	maxTransactionBytes  = 256 << 20
)

type transaction struct {
	sends   []broker.Publication
	atomic  broker.Atomic
	declare map[string]func() error // by queue
	bytes   int
}

func (t *transaction) frames() int { return len(t.sends) + len(t.atomic.Settlements) }

type transactions struct {
	open          map[string]*transaction
	frames, bytes int
}

func noTransaction(id string) error {
	return refuse("Bad transaction", "no transaction %.300q is open; BEGIN it first", id)
}

func (all *transactions) grow(id string, bytes int) (*transaction, error) {
	t := all.open[id]
	if t == nil {
		return nil, noTransaction(id)
	}
	all.frames, all.bytes, t.bytes = all.frames+1, all.bytes+bytes, t.bytes+bytes
	if all.frames > maxTransactionFrames || all.bytes > maxTransactionBytes {
		return nil, refuse("Transaction too large", "a connection's transactions hold at most %d frames and %d bytes; commit sooner", maxTransactionFrames, maxTransactionBytes)
	}
	return t, nil
}

func (c *connection) addSend(id string, send queuedSend) error {
	bytes := len(send.Exchange) + len(send.Key) + len(send.Properties) + len(send.Body)
	t, err := c.transactions.grow(id, bytes)
	if err == nil {
		err = c.client.Reserve(c.ctx, bytes)
	}
	if err != nil {
		return err
	}
	t.sends = append(t.sends, send.Publication)
	if send.declare != nil {
		t.declare[send.Key] = send.declare
	}
	return nil
}

func (all *transactions) addSettlement(id string, settlement broker.SettlementOn) error {
	t, err := all.grow(id, 0)
	if err == nil {
		t.atomic.Settlements = append(t.atomic.Settlements, settlement)
	}
	return err
}

func (c *connection) transact(f *frame) error {
	id, ok := f.lookUp("transaction")
	if !ok {
		return missingHeader(f, "transaction")
	}
	all := &c.transactions
	t := all.open[id]
	switch {
	case f.command != "BEGIN" && t == nil:
		return noTransaction(id)
	case f.command != "BEGIN":
		defer c.client.Release(t.bytes)
		delete(all.open, id)
		all.frames, all.bytes = all.frames-t.frames(), all.bytes-t.bytes
		if f.command == "COMMIT" {
			return c.commit(t)
		}
		return nil
	case t != nil:
		return refuse("Bad transaction", "transaction %.300q is open already", id)
	case len(all.open) == maxTransactions || len(id) > maxIDBytes:
		return refuse("Bad transaction", "a connection may have %d open, with ids of up to %d bytes", maxTransactions, maxIDBytes)
	case all.open == nil:
		all.open = map[string]*transaction{}
	}
	all.open[id] = &transaction{declare: map[string]func() error{}}
	return nil
}

func (c *connection) commit(t *transaction) error {
	if err := c.flush(); err != nil {
		return err
	}
	_, err := c.publisher.Publish(c.ctx, t.sends, broker.PublishOptions{Atomic: &t.atomic})
	if _, invalid := errors.AsType[*broker.InvalidMessage](err); invalid && isMissing(err) {
		for _, declare := range t.declare {
			if err := declare(); err != nil {
				return err
			}
		}
		_, err = c.publisher.Publish(c.ctx, t.sends, broker.PublishOptions{Atomic: &t.atomic})
	}
	for _, each := range t.atomic.Settlements {
		if s := c.subscriptions.byNumber[each.Channel.ID]; s != nil && err == nil {
			err = c.release(s)
		}
	}
	return err
}
