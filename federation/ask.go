package federation

import (
	"bytes"
	"compress/flate"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/ferrymq/ferry/federation/internal/mesh"
)

const (
	// maxInflatedBytes bounds the JSON of a question or an answer.
	maxInflatedBytes = 8 << 20
	// deflateFromBytes spares short texts the compressor's memory.
	deflateFromBytes = 400
)

// A body starts with one of these.
const (
	plainJSON byte = iota
	deflatedJSON
)

// Ask puts a question to another site over the live path to it, and reads the reply into answer.
// Both travel as JSON, of at most 8 MiB and under 1 MiB once compressed. Nothing is stored or repeated:
// it fails at once if there is no path, and otherwise when ctx ends or 30 s have passed.
func (m *Member) Ask(ctx context.Context, site, topic string, question, answer any) error {
	_, err := m.pose(mesh.Question{To: site, Topic: topic}, question)(ctx, answer)
	return err
}

// pose sends a question, and returns the function that waits for its answer, which must be called.
func (m *Member) pose(q mesh.Question, question any) func(ctx context.Context, answer any) (metered bool, err error) {
	var err error
	if q.Body, err = pack(question); err != nil {
		return func(context.Context, any) (bool, error) { return false, err }
	}
	pending := m.mesh.Pose(q)
	return func(ctx context.Context, answer any) (bool, error) {
		reply, err := pending.Wait(ctx)
		if err != nil {
			return false, err
		}
		return reply.Metered, unpack(reply.Body, answer)
	}
}

// Answer sets how a member answers a topic. Any member may ask, and relays read what passes,
// so an answer must hold no secret and no payload. Each call has a goroutine of its own.
func Answer[Q, A any](m *Member, topic string, answer func(ctx context.Context, from string, question Q) (A, error)) {
	m.mesh.Handle(topic, func(ctx context.Context, from string, body []byte) ([]byte, error) {
		var question Q
		if err := unpack(body, &question); err != nil {
			return nil, err
		}
		reply, err := answer(ctx, from, question)
		if err != nil {
			return nil, err
		}
		return pack(reply)
	})
}

var errTooLong = fmt.Errorf("a question or an answer is over the limit of %d bytes", maxInflatedBytes)

func pack(value any) ([]byte, error) {
	text, err := json.Marshal(value)
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxInflatedBytes:
		return nil, errTooLong
	case len(text) < deflateFromBytes:
		return append([]byte{plainJSON}, text...), nil
	}
	packed := bytes.NewBuffer([]byte{deflatedJSON})
	w, err := flate.NewWriter(packed, flate.DefaultCompression)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(text)
	err = errors.Join(err, w.Close())
	return packed.Bytes(), err
}

func unpack(body []byte, value any) (err error) {
	if len(body) == 0 || body[0] > deflatedJSON {
		return errors.New("a question or an answer is in an unknown form")
	}
	text := body[1:]
	if body[0] == deflatedJSON {
		if text, err = io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(text)), maxInflatedBytes+1)); err != nil {
			return fmt.Errorf("inflate a question or an answer: %w", err)
		}
	}
	if len(text) > maxInflatedBytes {
		return errTooLong
	}
	return json.Unmarshal(text, value)
}
