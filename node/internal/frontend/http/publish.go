package http

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/scratch"
	"github.com/ferrymq/ferry/node/internal/translate"
)

// publishTimeout is how long a request waits for a full disk or backlog.
const publishTimeout = 30 * time.Second

func publishJSON(r *request) (any, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	if err := reserveBody(r); err != nil {
		return nil, err
	}
	var batch []broker.Publication
	err := httpapi.UseJSON(r.Request, func(text []byte) (err error) {
		batch, err = parseMessages(text)
		return err
	})
	if err != nil {
		return nil, err
	}
	return publish(r, batch)
}

// publishRaw takes the request's body as it is. Headers come in the query, because HTTP would change the case of their names.
func publishRaw(r *request) (any, error) {
	d := draft{properties: translate.Defaults()}
	if queue := r.PathValue("queue"); queue != "" {
		d.queue = &queue
	} else {
		d.exchange, d.key = new(r.PathValue("exchange")), new(r.text("key"))
	}
	fromHTTP := map[string]string{"content_type": r.Header.Get("Content-Type"), "content_encoding": r.Header.Get("Content-Encoding")}
	for _, property := range translate.Properties {
		if text, given := r.lookUp(property.HTTP); given {
			r.fail(property.HTTP, property.Set(&d.properties, text))
		} else if text := fromHTTP[property.HTTP]; text != "" {
			r.fail(property.HTTP, property.Set(&d.properties, text))
		}
	}
	for _, header := range r.all("header") {
		name, value, ok := strings.Cut(header, ":")
		if !ok || name == "" {
			r.fail("header", fmt.Errorf("expected NAME:VALUE, got %.40q", header))
		}
		r.fail("header", translate.CheckName("its name", name))
		d.properties.Headers = append(d.properties.Headers, props.Field{Name: name, Value: value})
	}
	one, err := d.publication()
	if err := errors.Join(r.check(), err); err != nil {
		return nil, err
	}
	if err := r.client.CheckSize(uint64(max(r.ContentLength, 0))); err != nil {
		return nil, err
	}
	if err := reserveBody(r); err != nil {
		return nil, err
	}
	one.Body, err = scratch.ReadAll(r.Body, int(r.ContentLength))
	defer scratch.Put(one.Body)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, httpapi.Refuse(http.StatusRequestEntityTooLarge, "the body passes the limit of %d bytes", tooLarge.Limit)
	} else if err != nil {
		return nil, fmt.Errorf("read the body: %w", err)
	}
	return publish(r, []broker.Publication{one})
}

// reserveBody waits for the memory that a large request takes. Closing the client gives it back.
func reserveBody(r *request) error {
	bytes := r.ContentLength
	if bytes < 0 || bytes > httpapi.MaxRequestBytes {
		bytes = httpapi.MaxRequestBytes
	}
	ctx, cancel := context.WithTimeout(r.Context(), publishTimeout)
	defer cancel()
	err := new(broker.Intake).Expect(ctx, r.client, int(bytes))
	if err != nil && ctx.Err() != nil {
		return httpapi.Refuse(http.StatusServiceUnavailable, "the limit on memory left no room for %v; try again", publishTimeout)
	}
	return err
}

func publish(r *request, batch []broker.Publication) (any, error) {
	var atomic broker.Atomic
	if keys := r.Header.Values("Idempotency-Key"); len(keys) > 0 {
		if len(keys) > 1 || keys[0] == "" || translate.CheckName("", keys[0]) != nil {
			return nil, errors.New("give one Idempotency-Key, of 1 to 255 bytes")
		}
		// With the user's name in it, nobody's key can swallow another's messages.
		atomic.Key, atomic.Content = string(message.AppendNames(nil, httpapi.Caller(r.Request).User, keys[0])), fingerprint(batch)
	}
	// After the fingerprint, since each retry of a request is a new span.
	for i := range batch {
		if err := translate.AddTrace(&batch[i].Message, r.Header); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(r.Context(), publishTimeout)
	defer cancel()
	_, err := r.client.NewChannel(0).Publish(ctx, batch, broker.PublishOptions{Atomic: &atomic})
	invalid, isInvalid := errors.AsType[*broker.InvalidMessage](err)
	switch {
	case isInvalid && len(batch) == 1:
		return nil, invalid.Cause
	case isInvalid:
		return nil, err
	case errors.Is(err, broker.ErrKeyReused):
		return nil, httpapi.Refuse(http.StatusUnprocessableEntity, "this Idempotency-Key was used for other messages; give each request its own")
	case err != nil && ctx.Err() != nil:
		return nil, httpapi.Refuse(http.StatusServiceUnavailable, "the disk, a backlog or a limit left no room for %v; try again with the same Idempotency-Key", publishTimeout)
	}
	tally := broker.TallyOf(batch)
	return map[string]int{"stored": tally.Stored, "duplicates": tally.Resent, "unrouted": tally.Unrouted}, conflict(err)
}

// fingerprint is the same for the same messages, however their JSON was laid out.
func fingerprint(batch []broker.Publication) string {
	sum := sha256.New()
	for _, each := range batch {
		sum.Write(message.AppendNames(nil, each.Exchange, each.Key, string(each.Properties), strconv.Itoa(len(each.Body))))
		sum.Write(each.Body)
	}
	return string(sum.Sum(nil))
}
