package amqp10

import (
	"context"
	"sync/atomic"
	"time"
)

// maxBacklogBytes bounds what waits in all of a connection's backlogs. Past it, the reader waits too.
const maxBacklogBytes = 1 << 20

// backlog runs a session's blocked publishes and its commits, one at a time and in order. The reader goes on
// meanwhile, since a JMS program has all its sessions on one connection, and its acks may be what makes room.
// Only the reader calls its methods.
type backlog struct {
	ctx    context.Context // nil until there is a job
	cancel context.CancelFunc
	last   chan struct{} // closed when the latest job has returned
}

// backlogs counts the bytes in all of them.
type backlogs struct{ bytes atomic.Int64 }

// later adds a job, which must return soon after its context ends. If it fails before that, it ends the connection.
func (c *connection) later(s *session, bytes int, job func(context.Context) error) {
	b := &s.backlog
	if b.ctx == nil {
		b.ctx, b.cancel = context.WithCancel(c.conn.Context())
	}
	ctx, before, done := b.ctx, b.last, make(chan struct{})
	b.last = done
	total := c.backlogs.bytes.Add(int64(bytes))
	go func() {
		defer close(done)
		defer c.backlogs.bytes.Add(-int64(bytes))
		if before != nil {
			<-before
		}
		if err := job(ctx); err != nil && ctx.Err() == nil {
			c.conn.End(err)
		}
	}()
	if total > maxBacklogBytes {
		b.wait()
	}
}

func (b *backlog) busy() bool {
	select {
	case <-b.last:
		b.last = nil
	default:
	}
	return b.last != nil
}

func (b *backlog) wait() {
	if b.last != nil {
		<-b.last
	}
}

// finish gives up on the jobs that are still waiting at a deadline. Their client has had no outcome for them.
func (b *backlog) finish(deadline time.Time) {
	if b.ctx != nil {
		timer := time.AfterFunc(time.Until(deadline), b.cancel)
		b.wait()
		timer.Stop()
		b.cancel()
	}
}
