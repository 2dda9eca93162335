package broker

import (
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Get takes one message from a queue. If there is one, it is posted as a Fetched event.
func (ch *Channel) Get(queueName string, autoAck bool) (found bool, err error) {
	if directory := ch.client.broker.directory; queueName == directoryQueue && directory != nil {
		ch.answerGet(queueName, "application/json", directory(), autoAck)
		return true, nil
	}
	if producer, ok := strings.CutPrefix(queueName, dedupe.SequenceQueuePrefix); ok {
		ch.client.broker.store.Update(func(*store.Tx) { err = ch.client.rights().May(acl.Read, "queue", queueName) })
		if err != nil {
			return false, err
		}
		return ch.getSequence(producer, autoAck)
	}
	// The first pass may have to wait for the disk, so that it sees what this client has just published.
	for patient, waited := true, true; waited && err == nil; patient = false {
		err = ch.client.broker.awaitUnlessStalled(new(true), func(tx *store.Tx) (bool, error) {
			waited = false
			q, err := ch.client.readableQueue(queueName)
			switch {
			case err != nil:
				return false, err
			case ch.closed:
				return false, errClosed
			case q.Spec.Is(routing.Stream):
				return false, errs.Newf(errs.Unsupported, "basic.get not supported by stream queues queue '%s' in vhost '%s'", queueName, ch.client.vhost.Name)
			case ch.holding() >= queue.MaxUnacked:
				return false, errs.Newf(errs.PreconditionFailed, "this channel holds %d unacknowledged messages; acknowledge some first", queue.MaxUnacked)
			}
			var d queue.Delivery
			if d, found, waited = q.Get(tx, autoAck, patient); found {
				ch.deliver(tx, &d, Event{Kind: Fetched, Remaining: q.Limit.Admitted()}, autoAck, ch.client.timeoutFor(q, nil))
			}
			return waited, nil
		})
	}
	return found, err
}

// directoryQueue is a pseudo-queue. Every Get from it gives the sites' client addresses.
const directoryQueue = "amq.sites"

// SetDirectory gives the source of that JSON, before any client connects. It is called outside the lock.
func (b *Broker) SetDirectory(directory func() []byte) { b.directory = directory }

// answerGet hands a channel a message that is in no queue.
func (ch *Channel) answerGet(key, contentType string, body []byte, autoAck bool) {
	properties := props.Properties{ContentType: contentType}
	d := queue.Delivery{Message: message.Message{Key: key, Properties: properties.Append(nil), Body: body}}
	ch.client.broker.store.Update(func(tx *store.Tx) { ch.deliver(tx, &d, Event{Kind: Fetched}, autoAck, 0) })
}

// getSequence answers a Get with a producer's highest sequence, once that is on disk, as a message that is in no queue.
func (ch *Channel) getSequence(producer string, autoAck bool) (known bool, err error) {
	var sequence int64
	b := ch.client.broker
	err = b.await(func(tx *store.Tx) (bool, error) {
		sequence, known = ch.client.vhost.Producers.Highest(tx, ch.client.vhost.Producers.Key(ch.client.rights().MarkOwner(), producer))
		return known, nil
	})
	if err != nil || !known {
		return false, err
	}
	ch.answerGet(dedupe.SequenceQueuePrefix+producer, "text/plain", strconv.AppendInt(nil, sequence, 10), autoAck)
	return true, nil
}
