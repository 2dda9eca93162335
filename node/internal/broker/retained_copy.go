package broker

import (
	"context"
	"sync"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// retainedCopy is a copying of values into a queue, and how far it has got.
type retainedCopy struct {
	exchange, pattern, queue string
	edit                     func(*message.Message) bool
	from                     string
}

func (c *Client) copyRetained(ctx context.Context, job *retainedCopy, diskFull func(reason string)) (err error) {
	b := c.broker
	for more := true; more && err == nil; {
		if err := b.awaitDisk(ctx, diskFull); err != nil {
			return errs.Newf(errs.Unavailable, "cannot store messages: %v", err)
		}
		var room <-chan struct{}
		b.store.Update(func(tx *store.Tx) {
			var queue *vhosts.Queue
			// A session needs no permission, and only its client finds it.
			if named := c.vhost.Queues[job.queue]; named == nil || named.Session == nil {
				if err = c.rights().May(acl.Write, "queue", job.queue); err != nil {
					return
				}
			}
			if queue, err = c.owner.FindQueue(job.queue); err != nil {
				return
			}
			if c.vhost.Quota.OutOfDisk(tx) {
				diskFull(c.vhost.Quota.Obstacle())
				room = b.Vhosts.RoomSignal()
				return
			}
			var unfit string // the key of the first value that the disk has no room for
			job.from, more, err = c.matchRetained(tx, job.exchange, job.pattern, job.from, func(value Retained) {
				msg := value.Message
				if room != nil || job.edit != nil && !job.edit(&msg) {
					return
				}
				if c.vhost.Quota.AdmitNew(tx, store.Write{Bytes: int64(msg.Size()), BodyBytes: int64(msg.Size())}) {
					queue.AddCopy(tx, msg, tx.Now()-value.Age)
				} else {
					unfit, room = value.Message.Key, b.Vhosts.RoomSignal()
				}
			})
			if room != nil {
				diskFull(DiskFull)
				job.from, more = unfit, true
			}
		})
		if room != nil {
			err = b.wait(ctx, room)
		}
	}
	return err
}

// RetainedFeed queues retained values for one subscriber. The zero value is ready.
type RetainedFeed struct {
	mutex sync.Mutex
	owed  []*retainedCopy // a goroutine works on the first
}

// Queue copies the matching values into a queue. Each is read as it is queued, so none follows a newer message
// with its key. If edit is not nil, it may change each copy or refuse it, and must not call the broker.
//
// It does not wait for a disk that is full or at its limit, which this may be
// the subscriber to empty. What is left is queued once there is room, unless ctx has ended.
func (f *RetainedFeed) Queue(ctx context.Context, c *Client, exchange, pattern, queueName string, edit func(*message.Message) bool) error {
	job := &retainedCopy{exchange: exchange, pattern: pattern, queue: queueName, edit: edit}
	patient, giveUp := context.WithCancel(ctx)
	defer giveUp()
	if err := c.copyRetained(patient, job, func(string) { giveUp() }); err == nil || patient.Err() == nil || ctx.Err() != nil {
		return err
	}
	for _, err := range c.Retained(exchange, pattern) { // without any, nothing is owed
		if err != nil {
			return err
		}
		return f.owe(ctx, c, job)
	}
	return nil
}

func (f *RetainedFeed) owe(ctx context.Context, c *Client, job *retainedCopy) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if len(f.owed) >= maxSessionSubscriptions {
		return errs.Newf(errs.OverLimit, "the disk is full, and %d subscriptions already wait for their retained values", maxSessionSubscriptions)
	}
	if f.owed = append(f.owed, job); len(f.owed) == 1 {
		go func() {
			for next := job; next != nil; next = f.advance() {
				_ = c.copyRetained(ctx, next, func(string) {}) // it fails when the subscription or its client has gone
			}
		}()
	}
	return nil
}

func (f *RetainedFeed) advance() *retainedCopy {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.owed = f.owed[1:]; len(f.owed) == 0 {
		f.owed = nil
		return nil
	}
	return f.owed[0]
}

// Follow queues the retained values that a binding matches, as Queue does, and keeps the binding's queue up to date from then on.
func (f *RetainedFeed) Follow(ctx context.Context, c *Client, spec routing.BindingSpec) error {
	c.broker.store.Update(func(tx *store.Tx) {
		if source := c.vhost.Table.Exchanges[spec.Source]; source != nil {
			if found := source.Outgoing[spec.Identity()]; found != nil && !found.WantsRetained {
				found.WantsRetained = true
				found.Save(tx)
			}
		}
	})
	return f.Queue(ctx, c, spec.Source, spec.Key, spec.Target, vhosts.MarkRetained(spec))
}
