package broker

import (
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// StartProbe routes a message as if a client had published it, and places it nowhere.
func (b *Broker) StartProbe(tx *store.Tx, vhostName string, message message.Message) (*Plan, error) {
	r, err := b.Route(tx, vhostName, message, tx.Now())
	if err != nil {
		return nil, err
	}
	if message.Exchange == "" && r.vhost.queues[message.Key] == nil {
		return nil, errs.Newf(errs.NotFound, "no queue '%s' in vhost '%s'", message.Key, vhostName)
	}
	if !r.Enter(message.Exchange) {
		return nil, errs.Newf(errs.NotFound, "no exchange '%s' in vhost '%s'", message.Exchange, vhostName)
	}
	return r, nil
}
