package federation

import (
	"context"

	"github.com/ferrymq/ferry/federation/internal/rpc"
)

// Ask puts a question to another site over the live path to it, and reads the reply into answer.
// Both travel as JSON, of at most 8 MiB and under 1 MiB once compressed. Nothing is stored or repeated:
// it fails at once if there is no path, and otherwise when ctx ends or 30 s have passed.
func (m *Member) Ask(ctx context.Context, site, topic string, question, answer any) error {
	return m.mesh.Calls.Call(ctx, site, topic, question, answer)
}

// Answer sets how a member answers a topic. Any member may ask, and relays read what passes,
// so an answer must hold no secret and no payload. Each call has a goroutine of its own.
func Answer[Q, A any](m *Member, topic string, answer func(ctx context.Context, from string, question Q) (A, error)) {
	rpc.HandleJSON(m.mesh.Calls, topic, answer)
}
