package workload

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"

	amqp "github.com/rabbitmq/amqp091-go"
)

// posted is a message as a webhook gets it, alone or in a batch.
type posted struct {
	Key       string          `json:"key"`
	MessageID string          `json:"message_id"`
	JSON      json.RawMessage `json:"body"`
	Bytes     []byte          `json:"body_base64"`
}

// Webhook turns a connection to an emulated broker into one to an HTTP endpoint. The endpoint publishes what it is
// posted to the exchange that its path names, and answers once that is confirmed. So it fails just as the broker does.
func Webhook(broker net.Conn) net.Conn {
	front, back := net.Pipe()
	go func() {
		defer func() { _ = back.Close() }()
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		c, err := open(ctx, func(context.Context) (net.Conn, error) { return broker, nil }, "/")
		if err != nil {
			return
		}
		defer c.abort()
		requests := bufio.NewReader(back)
		for err = c.channel.Confirm(false); err == nil; {
			var request *http.Request
			if request, err = http.ReadRequest(requests); err == nil {
				err = c.answer(request, back)
			}
		}
	}()
	return front
}

func (c *client) answer(request *http.Request, to io.Writer) error {
	messages, err := readPosted(request)
	if err != nil {
		return err
	}
	response := http.Response{StatusCode: http.StatusNoContent, ProtoMajor: 1, ProtoMinor: 1}
	for _, m := range messages {
		confirm, err := c.channel.PublishWithDeferredConfirm(request.URL.Path, m.Key, false, false,
			amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: m.MessageID, Body: append(m.Bytes, m.JSON...)})
		if err != nil {
			return err
		}
		if !confirm.Wait() {
			response.StatusCode = http.StatusServiceUnavailable
			break
		}
	}
	return response.Write(to)
}

func readPosted(request *http.Request) (messages []posted, err error) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	if request.Header["Ferry-Key"] == nil {
		err = json.Unmarshal(body, &messages)
		return messages, err
	}
	m := posted{Bytes: body}
	if m.Key, err = url.PathUnescape(request.Header.Get("Ferry-Key")); err == nil {
		m.MessageID, err = url.PathUnescape(request.Header.Get("Ferry-Message-Id"))
	}
	return []posted{m}, err
}
