package workload

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/journal"
)

// transact publishes in transactions on one connection, until it breaks or the publisher has finished.
// A transaction stays open while its messages fall due, so that faults can strike in the middle of one.
func (p *publisher) transact(ctx context.Context, c *client) {
	if !p.isCovered(c) || c.channel.Tx() != nil {
		return
	}
	for !p.finished() {
		t := &journal.Transaction{}
		p.journal.Write(func(time.Duration) { p.journal.Transactions = append(p.journal.Transactions, t) })
		for p.skipOverdue(p.journal.Now() - patience); len(t.Messages) < p.Transaction && !p.finished(); {
			if !bubble.Sleep(ctx, p.due-p.journal.Now()) || c.connection.IsClosed() {
				return
			}
			id, err := p.send(c.channel)
			if t.Messages = append(t.Messages, id); err != nil {
				return
			}
		}
		if p.conclude(c, t) != nil {
			return
		}
	}
}

func (p *publisher) conclude(c *client, t *journal.Transaction) error {
	if p.random.Float64() < p.RollbackShare {
		return c.channel.TxRollback()
	}
	err := c.channel.TxCommit()
	if t.MayCommit = !isRefusal(err); err == nil || !t.MayCommit {
		for _, id := range t.Messages {
			p.record(id, err == nil)
		}
	}
	return err
}
