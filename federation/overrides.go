package federation

import (
	"context"
	"time"
)

// PauseLink stops messages in both directions on the link to a neighbour, for a while.
// Like CapLink and ResumeLink, it returns once the override is on disk, and does not need the link to be up.
func (m *Member) PauseLink(ctx context.Context, peer string, duration time.Duration) error {
	return m.traffic.Pause(ctx, m.Current().Topology, peer, duration)
}

// CapLink limits each direction of a link for a while. It cannot raise the topology's own cap.
func (m *Member) CapLink(ctx context.Context, peer string, bitsPerSecond int64, duration time.Duration) error {
	return m.traffic.Cap(ctx, m.Current().Topology, peer, bitsPerSecond, duration)
}

// ResumeLink ends a link's pause and its cap, whichever end set them.
func (m *Member) ResumeLink(ctx context.Context, peer string) error {
	return m.traffic.Resume(ctx, m.Current().Topology, peer)
}
