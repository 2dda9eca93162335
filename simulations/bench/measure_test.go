package main

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
)

// faultyPipeline delivers, in place of message 5, whatever its fault returns.
type faultyPipeline struct {
	ctx       context.Context
	fault     func(body []byte) [][]byte
	published int
	queue     chan []byte
}

func (p *faultyPipeline) Publish(body []byte) error {
	bodies := [][]byte{bytes.Clone(body)}
	if p.published == 5 {
		bodies = p.fault(bodies[0])
	}
	p.published++
	for _, body := range bodies {
		p.queue <- body
	}
	return nil
}

func (p *faultyPipeline) Flush() error { return nil }

func (p *faultyPipeline) Next() ([]byte, error) {
	select {
	case body := <-p.queue:
		return body, nil
	case <-p.ctx.Done():
		return nil, p.ctx.Err()
	}
}

func TestRunsAreChecked(t *testing.T) {
	lose := func([]byte) [][]byte { return nil }
	repeat := func(body []byte) [][]byte { return [][]byte{body, body} }
	for name, c := range map[string]struct {
		count int
		fault func([]byte) [][]byte
		want  string
	}{
		"sound":         {9, func(body []byte) [][]byte { return [][]byte{body} }, ""},
		"lost":          {9, lose, "message 5 is lost"},
		"last lost":     {5, lose, "stalled: 4 of 5"},
		"repeated":      {9, repeat, "message 5 arrived twice"},
		"last repeated": {5, repeat, "message 5 arrived twice"},
		"cut short":     {9, func(body []byte) [][]byte { return [][]byte{body[:100]} }, "message 5 is damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pipe := &faultyPipeline{ctx: t.Context(), fault: c.fault, queue: make(chan []byte, 20)}
				_, err := drive(t.Context(), pipe, newWorkload(256, 3), c.count)
				if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
					t.Errorf("got %v, want %q", err, c.want)
				}
			})
		})
	}
}

func TestBodiesAreJSONOfTheExactSize(t *testing.T) {
	for _, sizeBytes := range []int{minBodyBytes, 256, 1024} {
		bodies := newWorkload(sizeBytes, 100)
		for number := range 100 {
			if body := bodies.append(nil, number); len(body) != sizeBytes || !json.Valid(body) {
				t.Fatalf("want %d bytes of JSON, got %d: %s", sizeBytes, len(body), body)
			}
		}
	}
}
