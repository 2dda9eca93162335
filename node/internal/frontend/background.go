package frontend

import (
	"context"
	"time"
)

// Background is a blocked call of the broker that goes on waiting while the reader reads more.
type Background struct {
	pending context.Context
	result  chan error
}

// Go starts a call, which must return soon after the connection's context ends.
func (c *Conn) Go(call func() error) *Background {
	pending, end := context.WithCancel(c.ctx)
	b := &Background{pending: pending, result: make(chan error, 1)}
	go func() {
		err := call()
		end()
		c.InterruptRead()
		b.result <- err
	}()
	return b
}

// FillDuring reads more input while the call is still waiting. It reports false if the call
// has returned or the read has failed. In that case the next Fill meets the same failure.
func (c *Conn) FillDuring(b *Background) bool { return c.Input.Fill(b.pending, time.Time{}) == nil }

// Wait returns the call's error, and may be called once. After it, the call interrupts no more reads.
func (b *Background) Wait() error { return <-b.result }
