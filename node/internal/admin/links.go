package admin

import (
	"context"
	"errors"
	"time"
)

var errNoLinks = errors.New("a stand-alone broker has no links")

// PauseLink stops messages in both directions on the link to a neighbour, for a while. They wait, and take no other path.
func (s *Site) PauseLink(ctx context.Context, peer string, duration time.Duration) error {
	if s.Member == nil {
		return errNoLinks
	}
	return s.Member.PauseLink(ctx, peer, duration)
}

// CapLink limits each direction of the link to a neighbour, for a while.
func (s *Site) CapLink(ctx context.Context, peer string, bitsPerSecond int64, duration time.Duration) error {
	if s.Member == nil {
		return errNoLinks
	}
	return s.Member.CapLink(ctx, peer, bitsPerSecond, duration)
}

// ResumeLink ends a link's pause and its cap, whichever end set them.
func (s *Site) ResumeLink(ctx context.Context, peer string) error {
	if s.Member == nil {
		return errNoLinks
	}
	return s.Member.ResumeLink(ctx, peer)
}
