package stomp

import (
	"context"
	"net"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/ferrymq/ferry/node/internal/accept"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/translate"
)

const (
	// writeBytes is how much output gathers before it is written, if more is waiting.
	writeBytes = 64 << 10
	// idleEvents is how many events the writer keeps room for between bursts.
	idleEvents = 64
)

// note is what the reader tells the writer, through the client's outbox.
type note struct {
	receipts          []string
	started, released *subscription
	slots             chan struct{} // from which the writer frees one
	last              bool
}

// writer turns a client's events into frames. One goroutine at a time uses it.
type writer struct {
	watchdog   accept.Watchdog
	impatience *time.Timer // while the disk blocks the client

	conn      net.Conn
	version   version
	session   string
	heartbeat time.Duration

	subscriptions map[*broker.Channel]*subscription
	output        []byte
	wrote         bool // since the last heartbeat tick
	finished      bool
	err           error
}

// run writes until the last note. It calls end if the connection cannot go on.
func (w *writer) run(client *broker.Client, end context.CancelCauseFunc) {
	w.subscriptions = map[*broker.Channel]*subscription{}
	var ticks <-chan time.Time
	if w.heartbeat > 0 {
		ticker := time.NewTicker(w.heartbeat / 2)
		defer ticker.Stop()
		ticks = ticker.C
	}
	var events []broker.Event
	for !w.finished && w.err == nil {
		select {
		case <-client.Ready():
			events = client.Take(events)
			for i := range events {
				w.follow(&events[i], end)
			}
			if clear(events); cap(events) > idleEvents && len(events) < idleEvents {
				events = nil
			}
		case <-ticks:
			if !w.wrote {
				w.output = append(w.output, '\n')
				w.flush()
			}
			w.wrote = false
		}
		if w.flush(); cap(w.output) > 2*writeBytes {
			w.output = nil
		}
	}
	if w.err != nil {
		end(w.err)
	}
}

func (w *writer) follow(event *broker.Event, end context.CancelCauseFunc) {
	switch s := w.subscriptions[event.Channel]; event.Kind {
	case broker.Delivered:
		w.write(w.message(s, event))
	case broker.Cancelled:
		end(refuse("Server cancelled subscription", "the queue of subscription %.300q is gone, or may no longer be read", s.id))
	case broker.Blocked, broker.Unblocked:
		w.watchBlocking(event.Reason, end)
	case broker.Noted:
		n := event.Note.(*note)
		if n.started != nil {
			w.subscriptions[n.started.session] = n.started
		}
		if n.released != nil { // only now, since closing would withdraw its last messages
			n.released.session.Close()
			delete(w.subscriptions, n.released.session)
		}
		for _, id := range n.receipts {
			w.write(receiptFrame(id))
		}
		if n.slots != nil {
			<-n.slots
		}
		w.finished = w.finished || n.last
	}
}

func receiptFrame(id string) *frame {
	return &frame{command: "RECEIPT", headers: []header{{"receipt-id", id}}}
}

func (w *writer) message(s *subscription, event *broker.Event) *frame {
	message, id := &event.Message, deliveryID(w.session, event.Channel.ID, event.Tag)
	f := &frame{command: "MESSAGE", headers: make([]header, 0, 12), body: message.Body}
	if s.named {
		f.add("subscription", s.id)
	}
	f.add("destination", formatDestination(message.Exchange, message.Key))
	f.add("message-id", id)
	if s.mode != automatic && w.version == v12 {
		f.add("ack", id)
	}
	f.add("redelivered", strconv.FormatBool(event.Redelivered))
	properties := translate.Decode(message, event.Headers)
	properties.ReplyTo = replyDestination(&properties)
	for _, property := range translate.Properties {
		if value := property.Get(&properties); value != nil && value != false {
			f.add(property.STOMP, translate.Text(value))
		}
	}
	own := frame{headers: f.headers}
	for _, field := range properties.Headers {
		_, taken := own.lookUp(field.Name)
		// A header must not pass for the user id that the broker has checked.
		if !taken && field.Name != "" && field.Name != "user-id" && !slices.Contains(frameHeaders, field.Name) {
			f.add(translate.Text(field.Name), translate.Text(field.Value))
		}
	}
	f.add("content-length", strconv.Itoa(len(f.body)))
	return f
}

// textSocket is a WebSocket. Browsers' clients expect one frame in each message, as text where it can be.
type textSocket interface{ WriteText([]byte) (int, error) }

func (w *writer) write(f *frame) {
	v := w.version
	if f.command == "CONNECTED" { // never escaped
		v = v10
	}
	w.output = f.appendHead(w.output, v)
	_, framed := w.conn.(textSocket)
	if len(f.body) < writeBytes || framed {
		w.output = append(w.output, f.body...)
	} else if w.flush(); w.err == nil {
		w.watchdog.Start(w.conn, len(f.body))
		_, w.err = w.conn.Write(f.body)
		w.watchdog.Stop()
	}
	if w.output = append(w.output, 0); framed || len(w.output) >= writeBytes {
		w.flush()
	}
}

func (w *writer) flush() {
	if len(w.output) == 0 {
		return
	}
	w.watchdog.Start(w.conn, len(w.output))
	defer w.watchdog.Stop()
	switch socket, framed := w.conn.(textSocket); {
	case w.err != nil:
	case framed && utf8.Valid(w.output):
		_, w.err = socket.WriteText(w.output)
	default:
		_, w.err = w.conn.Write(w.output)
	}
	w.output, w.wrote = w.output[:0], true
}

// diskPatience is how long the disk blocks a sender before it is told, which in STOMP ends the connection.
const diskPatience = 30 * time.Second

func (w *writer) watchBlocking(reason string, end context.CancelCauseFunc) {
	if w.impatience != nil {
		w.impatience.Stop()
	}
	if reason == broker.DiskFull || reason == broker.DiskFailing {
		w.impatience = time.AfterFunc(diskPatience, func() { end(refuse("Blocked", "%s; send again what has no receipt", reason)) })
	}
}
