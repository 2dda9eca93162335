package http

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

const (
	defaultPrefetch = 100
	// keepAlive keeps proxies from closing a quiet stream, and finds a reader that has gone.
	keepAlive = 15 * time.Second
	// writeTimeout is how long a reader may take over one event.
	writeTimeout = time.Minute
)

// eventStream writes server-sent events. Each has one line of JSON, so no message can end it or forge another.
type eventStream struct {
	writer    http.ResponseWriter
	lease     *lease
	automatic bool // a message is acknowledged once it is written
	resumable bool // its queue is a stream, whose offsets can serve as ids
}

func (s *Server) stream(w http.ResponseWriter, plain *http.Request) {
	r := newRequest(plain)
	from, prefetch := readSource(r), r.count("prefetch", defaultPrefetch, maxAcks)
	automatic := parameter(r, "ack", from.binding != nil, func(text string) (bool, error) {
		if text != "auto" && text != "client" {
			return false, fmt.Errorf("expected auto or client, got %.40q", text)
		}
		return text == "auto", nil
	})
	if r.Method != http.MethodGet { // a HEAD would consume messages and show none
		w.Header().Set("Allow", http.MethodGet)
		httpapi.WriteError(w, httpapi.Refuse(http.StatusMethodNotAllowed, "use GET"))
		return
	}
	l, err := s.newLease(r, true)
	if err == nil {
		defer l.release()
		if err = r.checkNoBody(); err == nil {
			err = s.consume(r, &from, l, prefetch)
		}
	}
	if err != nil {
		httpapi.WriteError(w, err)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("X-Accel-Buffering", "no") // for nginx
	events := eventStream{w, l, automatic, l.client.Inspect(from.consumer.Queue).IsStream()}
	if err := events.run(r.Context()); r.Context().Err() == nil {
		_ = events.write("event: end\n", map[string]string{"error": err.Error()}) // it ends either way
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
}

func (e *eventStream) run(ctx context.Context) (err error) {
	ticker := time.NewTicker(keepAlive)
	defer ticker.Stop()
	for err = e.comment(); err == nil; {
		select {
		case <-e.lease.client.Ready():
			err = e.deliver(e.lease.client.Take(nil))
		case <-ticker.C:
			err = e.comment()
		case <-e.lease.ctx.Done():
			err = context.Cause(e.lease.ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (e *eventStream) deliver(events []broker.Event) error {
	var written uint64
	for i := range events {
		if events[i].Kind == broker.Cancelled {
			return errSourceGone
		} else if events[i].Kind == broker.TimedOut {
			return httpapi.Refuse(http.StatusConflict, "%s", events[i].Reason)
		} else if events[i].Kind != broker.Delivered {
			continue
		}
		message, fields := e.lease.render(&events[i]), ""
		if e.automatic {
			delete(message, "ack")
		}
		if e.resumable {
			fields = fmt.Sprintf("id: %d\n", message["headers"].(map[string]any)["x-stream-offset"])
		}
		if err := e.write(fields, message); err != nil {
			return err
		}
		written = events[i].Tag
	}
	if err := http.NewResponseController(e.writer).Flush(); err != nil || !e.automatic || written == 0 {
		return err
	}
	return e.lease.session.Settle(broker.Settlement{Tag: written, Multiple: true})
}

func (e *eventStream) print(text string) error {
	_ = http.NewResponseController(e.writer).SetWriteDeadline(time.Now().Add(writeTimeout)) // if it is closed, the write says so
	_, err := fmt.Fprint(e.writer, text)
	return err
}

func (e *eventStream) comment() error {
	if err := e.print(":\n\n"); err != nil {
		return err
	}
	return http.NewResponseController(e.writer).Flush()
}

func (e *eventStream) write(fields string, data any) error {
	encoder := json.NewEncoder(e.writer)
	encoder.SetEscapeHTML(false)
	err := e.print(fields + "data: ")
	if err == nil {
		err = encoder.Encode(data)
	}
	if err == nil {
		err = e.print("\n")
	}
	return err
}
