package accept

import (
	"context"
	"net"
	"time"
)

// Errand is a call that waits in the background while its connection is read.
type Errand struct {
	// Pending ends with the call. Check it after setting a read's deadline, which is then moved to the past.
	Pending context.Context
	result  chan error
}

// StartErrand runs a call, which must end soon after ctx.
func StartErrand(ctx context.Context, conn net.Conn, call func() error) *Errand {
	pending, end := context.WithCancel(ctx)
	e := &Errand{Pending: pending, result: make(chan error, 1)}
	go func() {
		err := call()
		end()
		_ = conn.SetReadDeadline(time.Now()) // fails only when closed, which ends a read too
		e.result <- err
	}()
	return e
}

// Wait returns the call's error, once. No read is interrupted afterwards.
func (e *Errand) Wait() error { return <-e.result }
