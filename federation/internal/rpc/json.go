package rpc

import (
	"bytes"
	"compress/flate"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

const (
	// maxInflatedBytes bounds the JSON of a request or a reply.
	maxInflatedBytes = 8 << 20
	// deflateFromBytes spares short texts the compressor's memory.
	deflateFromBytes = 400
)

// A body starts with one of these.
const (
	plainJSON byte = iota
	deflatedJSON
)

// Start sends a request with a JSON body, and returns the function that waits for its reply, which must be called.
func (r *Router) Start(q Request, request any) func(ctx context.Context, answer any) (metered bool, err error) {
	var err error
	if q.Body, err = pack(request); err != nil {
		return func(context.Context, any) (bool, error) { return false, err }
	}
	pending := r.Send(q)
	return func(ctx context.Context, answer any) (bool, error) {
		reply, err := pending.Wait(ctx)
		if err != nil {
			return false, err
		}
		return reply.Metered, unpack(reply.Body, answer)
	}
}

// Call is Start for a caller that waits at once.
func (r *Router) Call(ctx context.Context, site, topic string, request, reply any) error {
	_, err := r.Start(Request{To: site, Topic: topic}, request)(ctx, reply)
	return err
}

// HandleJSON sets the handler of a topic whose bodies are JSON.
func HandleJSON[Q, A any](r *Router, topic string, handler func(ctx context.Context, from string, request Q) (A, error)) {
	r.Handle(topic, func(ctx context.Context, from string, body []byte) ([]byte, error) {
		var request Q
		if err := unpack(body, &request); err != nil {
			return nil, err
		}
		reply, err := handler(ctx, from, request)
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
