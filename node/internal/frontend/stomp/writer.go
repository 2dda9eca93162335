package stomp

import (
	"slices"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/translate"
)

// writeBytes is how much output gathers before it is written, if more is waiting.
const writeBytes = 64 << 10

// note is what the reader tells the writer, through the client's outbox.
type note struct {
	receipts          []string
	started, released *subscription
	slots             frontend.Slots // from which the writer frees one
}

// writer turns a client's events into frames. One goroutine at a time uses it.
type writer struct {
	blockedTimer *time.Timer // while the disk blocks the client

	conn      *frontend.Conn
	version   version
	session   string
	heartbeat time.Duration

	subscriptions map[*broker.Channel]*subscription
	output        []byte
	ends          []int // of the frames in the output, since clients in browsers expect one in each WebSocket message
}

func (w *writer) writeEvents(events []broker.Event) {
	for i := range events {
		w.writeEvent(&events[i])
	}
	if w.flush(); cap(w.output) > 2*writeBytes {
		w.output = nil
	}
}

func (w *writer) sendHeartbeat() {
	w.end('\n')
	w.flush()
}

func (w *writer) writeEvent(event *broker.Event) {
	switch s := w.subscriptions[event.Channel]; event.Kind {
	case broker.Delivered:
		w.write(w.message(s, event))
	case broker.Cancelled:
		w.conn.End(refuse("Server cancelled subscription", "the queue of subscription %.300q is gone, or may no longer be read", s.id))
	case broker.TimedOut:
		w.conn.End(refuse("precondition_failed", "%s", event.Reason))
	case broker.Blocked, broker.Unblocked:
		w.watchBlocking(event.Reason)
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
			n.slots.Free()
		}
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

func (w *writer) write(f *frame) {
	v := w.version
	if f.command == "CONNECTED" { // never escaped
		v = v10
	}
	w.output = f.appendHead(w.output, v)
	if len(f.body) < writeBytes || w.conn.IsWebSocket() {
		w.output = append(w.output, f.body...)
	} else {
		w.flush()
		_ = w.conn.Write(f.body) // the connection remembers a failure
	}
	if w.end(0); len(w.output) >= writeBytes {
		w.flush()
	}
}

// end adds the last byte of a frame or a heartbeat.
func (w *writer) end(last byte) {
	w.output = append(w.output, last)
	w.ends = append(w.ends, len(w.output))
}

func (w *writer) flush() {
	if len(w.output) > 0 {
		_ = w.conn.WriteText(w.output, w.ends) // the connection remembers a failure
		w.output, w.ends = w.output[:0], w.ends[:0]
	}
}

// diskTimeout is how long the disk blocks a sender before it is told, which in STOMP ends the connection.
const diskTimeout = 30 * time.Second

func (w *writer) watchBlocking(reason string) {
	if w.blockedTimer != nil {
		w.blockedTimer.Stop()
	}
	if reason == broker.DiskFull || reason == broker.DiskFailing {
		w.blockedTimer = time.AfterFunc(diskTimeout, func() { w.conn.End(refuse("Blocked", "%s; send again what has no receipt", reason)) })
	}
}
