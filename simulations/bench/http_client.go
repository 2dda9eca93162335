package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

// httpClient uses Ferry's routes for messages.
type httpClient struct {
	ctx context.Context
	api string

	batch    int // with 1, each body is a request of its own
	gathered []json.RawMessage

	events   io.ReadCloser // nil if it polls
	lines    *bufio.Scanner
	polled   []httpMessage
	receipts []string
}

type httpMessage struct{ Body, Ack string }

// httpRoute either sends JSON batches and polls, or sends a request for each message and reads server-sent events.
func httpRoute(port int, batches bool) load.Route {
	client := func(ctx context.Context, window int) *httpClient {
		c := &httpClient{ctx: ctx, api: "http://" + local(port) + "/api/v1", batch: 1}
		if batches {
			c.batch = min(window, 100)
		}
		return c
	}
	return load.Route{
		Publisher: func(ctx context.Context, window int) (load.Publisher, error) { return client(ctx, window), nil },
		Consumer: func(ctx context.Context, window int) (_ load.Consumer, err error) {
			c := client(ctx, window)
			if !batches {
				c.events, err = c.request(http.MethodGet, "/queues/"+jobsQueue+"/events?ack=auto", nil)
				c.lines = bufio.NewScanner(c.events)
				c.lines.Buffer(nil, 4<<20)
			}
			return c, err
		},
	}
}

func (c *httpClient) request(method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(c.ctx, method, c.api+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body) // the status is enough
		return nil, fmt.Errorf("%s: %s: %s", path, response.Status, text)
	}
	return response.Body, nil
}

func (c *httpClient) post(path string, body []byte, answer any) error {
	response, err := c.request(http.MethodPost, path, body)
	if err != nil {
		return err
	}
	defer response.Close()
	text, err := io.ReadAll(response)
	if err != nil || answer == nil {
		return err
	}
	return json.Unmarshal(text, answer)
}

func (c *httpClient) Publish(body []byte) error {
	if c.batch == 1 {
		return c.post("/queues/"+jobsQueue+"/messages", body, nil)
	}
	message, _ := json.Marshal(map[string]string{"body": string(body)}) // text always marshals
	if c.gathered = append(c.gathered, message); len(c.gathered) < c.batch {
		return nil
	}
	return c.Flush()
}

func (c *httpClient) Push() error { return c.Flush() }

func (c *httpClient) Flush() error {
	if len(c.gathered) == 0 {
		return nil
	}
	text, _ := json.Marshal(map[string]any{"queue": jobsQueue, "messages": c.gathered}) // each part was marshalled before
	c.gathered = c.gathered[:0]
	return c.post("/publish", text, nil)
}

func (c *httpClient) Next() ([]byte, error) {
	for c.events != nil {
		if !c.lines.Scan() {
			return nil, fmt.Errorf("the events ended: %w", c.lines.Err())
		}
		if text, isData := bytes.CutPrefix(c.lines.Bytes(), []byte("data: ")); isData {
			var message httpMessage
			err := json.Unmarshal(text, &message)
			return []byte(message.Body), err
		}
	}
	for len(c.polled) == 0 {
		if err := c.acknowledge(); err != nil {
			return nil, err
		}
		var answer struct{ Messages []httpMessage }
		if err := c.post(fmt.Sprintf("/queues/%s/poll?wait=1s&max=%d", jobsQueue, c.batch), nil, &answer); err != nil {
			return nil, err
		}
		c.polled = answer.Messages
	}
	next := c.polled[0]
	c.polled, c.receipts = c.polled[1:], append(c.receipts, next.Ack)
	return []byte(next.Body), nil
}

func (c *httpClient) acknowledge() error {
	if len(c.receipts) == 0 {
		return nil
	}
	text, _ := json.Marshal(map[string]any{"acks": c.receipts}) // text always marshals
	c.receipts = nil
	return c.post("/ack", text, nil)
}

func (c *httpClient) Close() {
	if c.events != nil {
		c.events.Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), goodbyeTimeout)
	defer cancel()
	c.ctx = ctx
	_ = c.acknowledge() // what stays queued is passed over by the next run
}
