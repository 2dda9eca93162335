package dial

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
)

const (
	// A TCP connection gets so long to be answered. Attempts overlap, so that a first packet leaves every second.
	connectTimeout = 4 * time.Second
	// This ends an attempt before the system's third repeat.
	meteredConnectTimeout = 2900 * time.Millisecond

	// A connection of the less wanted kind waits for the other for so many round trips, within these bounds.
	graceRoundTrips = 3
	leastGrace      = 200 * time.Millisecond
	maxGrace        = 3 * time.Second
)

// attempt is one dial, and what came of it: a connection that has yet to say hello, or an error.
type attempt struct {
	overTCP bool
	// blind is set if no probe had been answered, and second if this follows a failure at another address.
	blind, second bool
	at            revisions
	address       net.Addr
	timeout       time.Duration

	conn *transport.Conn
	rtt  time.Duration
	err  error
}

// race is the attempts under way at one site. The first of the wanted kind wins.
type race struct {
	dialer  *Dialer
	peer    string
	ctx     context.Context
	callOff context.CancelFunc
	results chan attempt

	// dialling is set while an answered probe is being followed up.
	dialling bool
	// spare is a connection of the less wanted kind, which serves once grace has run out.
	spare attempt
	grace <-chan time.Time
}

func (dialer *Dialer) newRace(ctx context.Context, peer string) *race {
	r := &race{dialer: dialer, peer: peer, results: make(chan attempt)}
	r.ctx, r.callOff = context.WithCancel(ctx)
	return r
}

// start may be called from any goroutine.
func (r *race) start(a attempt) {
	r.dialer.Running.Go(func() {
		r.dialer.try(r.ctx, r.peer, &a)
		select {
		case r.results <- a:
		case <-r.ctx.Done():
			a.discard()
		}
	})
}

func (r *race) hold(a attempt) {
	r.spare, r.grace = a, time.After(min(leastGrace+graceRoundTrips*a.rtt, maxGrace))
}

func (r *race) takeSpare() (a attempt) {
	a, r.spare, r.grace = r.spare, attempt{}, nil
	return a
}

func (r *race) end() {
	r.callOff()
	r.takeSpare().discard()
}

func (a attempt) discard() {
	if a.conn != nil {
		a.conn.Close(transport.Replaced, transport.SecondConnection)
	}
}

// try makes the attempt.
func (dialer *Dialer) try(ctx context.Context, peer string, a *attempt) {
	if !a.overTCP {
		if a.conn, a.err = dialer.Endpoint.Dial(ctx, peer, a.address, a.timeout); a.err == nil {
			a.rtt = a.conn.Stats().RTT
		}
		return
	}
	connecting, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	socket, err := dialer.DialTCP(connecting, a.address.String())
	if err != nil {
		a.err = unconnectedError{err}
		return
	}
	if a.conn, a.err = dialer.Endpoint.DialTCP(ctx, peer, socket, maxDialTimeout); a.err == nil {
		a.rtt = a.conn.HandshakeTime
	}
}

// unconnectedError is a TCP connection that never opened, and so cost no more than a probe.
type unconnectedError struct{ cause error }

func (e unconnectedError) timedOut() bool {
	timeout, ok := errors.AsType[net.Error](e.cause)
	return ok && timeout.Timeout()
}

func (e unconnectedError) Error() string {
	if e.timedOut() {
		return "no answer over TCP"
	}
	return "over TCP: " + e.cause.Error()
}

// call makes an attempt, and returns when it fails or its connection ends.
func (dialer *Dialer) call(ctx context.Context, peer string, a attempt) error {
	if dialer.try(ctx, peer, &a); a.err != nil {
		return a.err
	}
	_, err := dialer.Site.Serve(a.conn)
	return err
}
