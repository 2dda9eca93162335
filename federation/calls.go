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

// MaxPrivateAnswerBytes bounds what AnswerPrivately may give.
const MaxPrivateAnswerBytes = rpc.MaxPrivateReplyBytes

// NotSentError is the failure of a private question that never left. After any other, the far site may have acted on it.
type NotSentError = rpc.NotSentError

// AskPrivately is Ask for what no relay may read. It first checks, for up to 10 s, that the site can be reached.
func (m *Member) AskPrivately(ctx context.Context, site, topic string, question []byte) ([]byte, error) {
	return m.mesh.Calls.CallPrivately(ctx, site, topic, question)
}

// AnswerPrivately sets how a member answers a topic's private questions. Any member may ask, so answer must judge by from, which is verified.
func (m *Member) AnswerPrivately(topic string, answer func(ctx context.Context, from string, question []byte) ([]byte, error)) {
	m.mesh.Calls.HandlePrivately(topic, answer)
}
