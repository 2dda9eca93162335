package mesh

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	// A trial sends several rounds each way, for longer than firewalls take to judge a flow.
	trialRounds  = 4
	trialGap     = 3 * time.Second
	trialTimeout = 25 * time.Second

	// handoverTimeout is how long the acceptor leaves it to the dialler to close the connection that was replaced.
	handoverTimeout = 10 * time.Second
)

// runTrial has the peer echo full packets, and closes the connection if it does not.
func runTrial(ctx context.Context, s *session, roundBytes int) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { s.conn.Close(transport.Stalled, "the trial did not finish") })()
	s.in = bufio.NewReader(s.conn.Control)
	padding := make([]byte, roundBytes)
	for round := range trialRounds {
		if round > 0 {
			wake.Sleep(ctx, trialGap)
		}
		if _, err := s.conn.Control.Write(appendFrame(nil, trialFrame, padding)); err != nil {
			return s.conn.Fail(err)
		}
		kind, echo, err := readFrame(s.in)
		if err == nil && (kind != trialFrame || !bytes.Equal(echo, padding)) {
			err = errors.New("the peer did not echo the trial")
		}
		if err != nil {
			return s.conn.Fail(err)
		}
	}
	return nil
}

// echoTrial sends back the trial frames that come before a hello, if any do.
func echoTrial(s *session) error {
	for {
		if next, err := s.in.Peek(1); err != nil || next[0] != trialFrame {
			return err
		}
		_, padding, err := readFrame(s.in)
		if err == nil {
			_, err = s.conn.Control.Write(appendFrame(nil, trialFrame, padding))
		}
		if err != nil {
			return err
		}
		s.tried = true
	}
}

// handOverLocked ends a session on TCP whose place a QUIC one takes in the same step,
// so that the link never counts as down.
func (s *session) handOverLocked(next *session) {
	const reason = "the link has moved to QUIC"
	p := s.peer
	if link := p.link(); link != nil {
		p.quic.PostponeTrials(link.Settings())
		next.handedOver = true
		s.stopLinkLocked(errors.New(reason))
		s.mesh.reroute = true
	}
	s.dismissed = true
	p.quic.NoteReturn()
	s.mesh.running.Go(func() {
		if !s.conn.Dialled { // the dialler must have this end's hello before it sees the old connection go
			wake.Sleep(s.conn.Context(), handoverTimeout)
		}
		s.conn.Close(transport.Replaced, reason)
	})
}
