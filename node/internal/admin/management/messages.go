package management

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/translate"
)

const (
	publishTimeout = 30 * time.Second // for a full disk or backlog
	// A get stops early at either of these.
	maxGetMessages = 10_000
	maxGetBytes    = 32 << 20
)

func messageRoutes() []route {
	return []route{
		{"POST exchanges/{vhost}/{exchange}/publish", auth.Client, acting(publish)},
		{"POST queues/{vhost}/{queue}/get", auth.Client, acting(get)},
	}
}

func publish(r *request, client *broker.Client) (any, error) {
	var body struct {
		Properties table   `json:"properties"`
		Key        *string `json:"routing_key"`
		Payload    *string `json:"payload"`
		Encoding   string  `json:"payload_encoding"`
	}
	if err := r.read(largeBodyBytes, &body); err != nil {
		return nil, err
	}
	switch {
	case !r.hasExchange():
		return nil, missing("exchange")
	case body.Key == nil || body.Payload == nil || body.Encoding != "string" && body.Encoding != "base64":
		return nil, errors.New(`give "routing_key", "payload", and "payload_encoding" as "string" or "base64"`)
	}
	message := message.Message{Exchange: r.exchange(), Key: *body.Key, Body: []byte(*body.Payload)}
	properties, err := readProperties(props.Table(body.Properties))
	if err == nil && body.Encoding == "base64" {
		message.Body, err = base64.StdEncoding.DecodeString(*body.Payload)
	}
	err = cmp.Or(err, translate.CheckName("the routing key", message.Key), translate.Encode(&message, &properties), translate.AddTrace(&message, r.Header))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), publishTimeout)
	defer cancel()
	batch := []broker.Publication{{Message: message}}
	_, err = client.NewChannel(0).Publish(ctx, batch, broker.PublishOptions{Atomic: &broker.Atomic{}})
	if err != nil && ctx.Err() != nil {
		return nil, fail(http.StatusServiceUnavailable, "service_unavailable", fmt.Sprintf("the disk or a backlog had no room for %v", publishTimeout))
	}
	return object{"routed": broker.TallyOf(batch).Unrouted == 0}, err
}

// textProperties gives those that are short strings, by RabbitMQ's names.
func textProperties(p *props.Properties) map[string]*string {
	return map[string]*string{
		"content_type": &p.ContentType, "content_encoding": &p.ContentEncoding, "correlation_id": &p.CorrelationID,
		"reply_to": &p.ReplyTo, "expiration": &p.Expiration, "message_id": &p.MessageID, "type": &p.Type,
		"user_id": &p.UserID, "app_id": &p.AppID, "cluster_id": &p.ClusterID,
	}
}

func readProperties(given props.Table) (p props.Properties, err error) {
	texts := textProperties(&p)
	for _, field := range given {
		var number int64
		switch text := translate.Text(field.Value); {
		case field.Value == nil:
		case texts[field.Name] != nil:
			*texts[field.Name], err = text, translate.CheckName("it", text)
		case field.Name == "delivery_mode":
			number, err = translate.Whole(text, 0, props.Persistent)
			p.DeliveryMode = uint8(number)
		case field.Name == "priority":
			number, err = translate.Whole(text, 0, math.MaxUint8)
			p.Priority = uint8(number)
		case field.Name == "timestamp":
			number, err = translate.Whole(text, 0, 1<<62)
			p.Timestamp = time.Unix(number, 0)
		case field.Name == "headers":
			var isTable bool
			if p.Headers, isTable = field.Value.(props.Table); !isTable && text != "[]" {
				err = errors.New("expected an object")
			}
		default:
			err = errors.New(`there is no such property; put it in "headers"`)
		}
		if err != nil {
			return p, fmt.Errorf("property %q: %w", field.Name, err)
		}
	}
	return p, nil
}

func renderProperties(p props.Properties) object {
	fields := object{}
	for name, text := range textProperties(&p) {
		if *text != "" {
			fields[name] = translate.ToJSON(*text)
		}
	}
	for name, number := range map[string]uint8{"delivery_mode": p.DeliveryMode, "priority": p.Priority} {
		if number != 0 {
			fields[name] = number
		}
	}
	if !p.Timestamp.IsZero() {
		fields["timestamp"] = p.Timestamp.Unix()
	}
	if p.Headers != nil {
		fields["headers"] = translate.ToJSON(p.Headers)
	}
	return fields
}

var verdicts = map[string]queue.Verdict{
	"ack_requeue_true": queue.Requeue, "reject_requeue_true": queue.Requeue,
	"ack_requeue_false": queue.Ack, "reject_requeue_false": queue.Discard,
}

// get settles last, so after any failure the closing client puts every message back.
func get(r *request, client *broker.Client) (any, error) {
	var body struct {
		Count    json.Number `json:"count"`
		Truncate json.Number `json:"truncate"`
		AckMode  string      `json:"ackmode"`
		Encoding string      `json:"encoding"`
	}
	if err := r.read(smallBodyBytes, &body); err != nil {
		return nil, err
	}
	verdict, known := verdicts[body.AckMode]
	count, badCount := translate.Whole(body.Count.String(), 0, math.MaxInt64)
	keepBytes, badTruncate := translate.Whole(cmp.Or(body.Truncate.String(), fmt.Sprint(math.MaxInt32)), 0, math.MaxInt64)
	switch {
	case !r.hasQueue():
		return nil, missing("queue")
	case badCount != nil || badTruncate != nil:
		return nil, errors.New(`give "count", and any "truncate", as a whole number`)
	case !known:
		return nil, errors.New(`give "ackmode": ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false`)
	case body.Encoding != "auto" && body.Encoding != "base64":
		return nil, errors.New(`give "encoding": auto or base64`)
	}
	session, messages := client.NewChannel(0), []object{}
	for takenBytes := 0; int64(len(messages)) < min(count, maxGetMessages) && takenBytes < maxGetBytes; {
		if _, err := session.Get(r.names["queue"], false); err != nil {
			return nil, err
		}
		events := client.Take(nil)
		at := slices.IndexFunc(events, func(event broker.Event) bool { return event.Kind == broker.Fetched })
		if at < 0 {
			break
		}
		event := &events[at]
		messages = append(messages, renderMessage(event, keepBytes, body.Encoding == "auto"))
		takenBytes += len(event.Message.Body) + len(event.Message.Properties)
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return messages, session.Settle(broker.Settlement{Multiple: true, Verdict: verdict})
}

func renderMessage(event *broker.Event, keepBytes int64, textIfPossible bool) object {
	m := &event.Message
	fields := object{
		"exchange": m.Exchange, "routing_key": m.Key, "redelivered": event.Redelivered, "message_count": event.Remaining,
		"properties": renderProperties(translate.Decode(m, event.Headers)), "payload_bytes": len(m.Body),
	}
	if payload := m.Body[:min(int64(len(m.Body)), keepBytes)]; textIfPossible && utf8.Valid(payload) {
		fields["payload"], fields["payload_encoding"] = string(payload), "string"
	} else {
		fields["payload"], fields["payload_encoding"] = base64.StdEncoding.EncodeToString(payload), "base64"
	}
	return fields
}
