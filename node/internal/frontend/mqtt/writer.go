package mqtt

import (
	"io"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/session"
)

const (
	// minWriteTime is the least that a client is given to read one buffer, however short its keep-alive.
	minWriteTime      = 30 * time.Second
	pooledBufferBytes = 64 << 10
)

var outputBuffers = sync.Pool{New: func() any { return new([pooledBufferBytes]byte) }}

// writer turns a client's events into packets. Only its own goroutine touches it.
type writer struct {
	*connection
	output []byte
	failed bool

	waiting     []broker.Event     // deliveries that have no packet identifier yet
	throttled   bool               // the broker has been told to add none to them
	reservedIDs []session.PacketID // to be on disk before the output is written
	settled     []broker.Settlement

	blockedTimer *time.Timer // while publishing is blocked

	key, topic   string // of the latest message
	topicAliases map[string]uint16
	now          time.Duration // on the broker's clock; 0 until this turn needs it
}

func (w *writer) writeEvents(events []broker.Event) {
	buffer := outputBuffers.Get().(*[pooledBufferBytes]byte)
	w.output, w.now = buffer[:0], 0
	for len(w.waiting) > 0 && w.deliver(&w.waiting[0]) {
		w.waiting[0] = broker.Event{}
		w.waiting = w.waiting[1:]
	}
	for i := range events {
		switch event := &events[i]; event.Kind {
		case broker.Delivered:
			if len(w.waiting) > 0 || !w.deliver(event) {
				w.waiting = append(w.waiting, *event)
			}
		case broker.Cancelled:
			w.conn.End(wire.Errorf(wire.AdministrativeAction, "a subscription has been removed, or is no longer permitted"))
		case broker.TimedOut:
			w.conn.End(wire.Errorf(wire.AdministrativeAction, "%s", event.Reason))
		case broker.Blocked, broker.Unblocked:
			w.watchBlocking(event)
		case broker.Noted:
			w.writeNote(event.Note.(*note))
		}
	}
	w.flush()
	w.output = nil
	outputBuffers.Put(buffer)
	if len(w.settled) > 0 && !w.failed {
		w.session.Settle(w.settled, nil, nil)
	}
	w.settled = w.settled[:0]
	w.throttle()
}

// throttle keeps the deliveries that wait from growing in bytes, which a prefetch does not count.
func (w *writer) throttle() {
	switch waits := len(w.waiting) > 0; {
	case waits && !w.throttled:
		w.session.Channel.SetPrefetch(1, true)
	case !waits && w.throttled:
		w.waiting = nil
		w.session.Channel.SetPrefetch(w.window.limit, true)
	}
	w.throttled = len(w.waiting) > 0
}

// watchBlocking ends a connection that is blocked and has not been heard from for so long that its
// client must have given it up. The client sends again what was not acknowledged.
func (w *writer) watchBlocking(event *broker.Event) {
	if w.blockedTimer != nil {
		w.blockedTimer.Stop()
		w.blockedTimer = nil
	}
	if event.Kind != broker.Blocked {
		return
	}
	w.aheadReader.start(w.connection)
	if stop, reason := w.conn.End, event.Reason; w.conn.ReadTimeout > 0 {
		w.blockedTimer = time.AfterFunc(w.conn.ReadTimeout, func() { stop(wire.Errorf(wire.QuotaExceeded, "%s", reason)) })
	}
}

func (w *writer) writeNote(n *note) {
	w.pendingPubacks.Add(-n.pubacks)
	w.write(n.packets)
	if n.alive && w.blockedTimer != nil && w.conn.ReadTimeout > 0 {
		w.blockedTimer.Reset(w.conn.ReadTimeout)
	} else if n.gone && w.blockedTimer == nil { // without a keep-alive, it would hold its deliveries and its will for as long as it is blocked
		stop := w.conn.End
		w.blockedTimer = time.AfterFunc(frontend.DrainTimeout, func() { stop(io.EOF) })
	}
	if n.counted {
		w.notes.Free()
	}
}

// deliver sends a message, or settles one that is not to be sent. It reports false if the message must wait.
func (w *writer) deliver(event *broker.Event) bool {
	content := readContent(&event.Message)
	granted := w.subscriptions.grant(event, &content)
	publish := wire.Publish{
		QoS: min(content.qos, granted.qos), Retain: event.Message.Retain && granted.keepsRetain, Payload: event.Message.Body,
	}
	var position uint64
	var resent bool
	if event.ConsumerTag == broker.SessionTag {
		position = event.Position
		resent = w.releaseBefore(position)
	}
	// A client that may have had a message gets it again, even if it has since unsubscribed.
	switch {
	case resent:
		publish.QoS = 2
	case granted.wanted:
	case granted.matched:
		return w.settle(event, queue.Ack)
	case position == 0:
		return w.settle(event, queue.Requeue)
	case event.Redelivered && content.qos > 0 && !content.own && !w.lostSubscription && !strings.HasPrefix(event.Message.Key, "$"):
		publish.QoS = 1
	default:
		return w.settle(event, queue.Discard)
	}
	if publish.QoS > 0 {
		if publish.ID = w.window.choose(position); publish.ID == 0 {
			return false
		}
		publish.Dup = resent || publish.QoS == 1 && event.Redelivered
	}
	if w.version == wire.V5 {
		publish.Properties = content.properties
		publish.Properties.SubscriptionIDs = granted.identifiers
		if content.expires {
			publish.Properties.Mark(wire.MessageExpiry)
			publish.Properties.MessageExpiry = w.secondsLeft(event.Born + content.lifetime)
		}
	}
	switch {
	case !w.writeHeader(&publish, event.Message.Key):
		return w.settle(event, queue.Unfit)
	case publish.QoS == 0:
		w.settle(event, queue.Ack)
	default:
		if w.window.markSent(publish.ID, event.Tag, publish.QoS); publish.QoS == 2 && !resent {
			w.reservedIDs = append(w.reservedIDs, session.PacketID{ID: publish.ID, Position: position})
		}
	}
	w.write(publish.Payload)
	return true
}

func (w *writer) releaseBefore(position uint64) (resent bool) {
	resent, releases := w.window.reach(position)
	for _, id := range releases {
		w.output = wire.AppendAck(w.output, w.version, wire.TypePubrel, id, wire.Success, "")
	}
	return resent
}

func (w *writer) settle(event *broker.Event, verdict queue.Verdict) (done bool) {
	w.settled = append(w.settled, broker.Settlement{Tag: event.Tag, Verdict: verdict})
	return true
}

func (w *writer) secondsLeft(end time.Duration) uint32 {
	if w.now == 0 {
		w.now = w.session.Now()
	}
	return uint32((max(end-w.now, 0) + time.Second - 1) / time.Second)
}

// writeHeader gives the first topics an alias each, for as many as the client takes.
func (w *writer) writeHeader(publish *wire.Publish, key string) (fits bool) {
	if key != w.key || w.topic == "" {
		w.key, w.topic = key, topicOf(key)
	}
	alias, known := w.topicAliases[w.topic]
	if !known {
		if publish.Topic = w.topic; len(w.topicAliases) < w.aliases {
			alias = uint16(len(w.topicAliases) + 1)
		}
	}
	publish.Properties.TopicAlias = alias
	if w.output, fits = publish.AppendHeader(w.output, w.version, w.maxPacketBytes); !fits && alias != 0 {
		publish.Topic, publish.Properties.TopicAlias, alias = w.topic, 0, 0
		w.output, fits = publish.AppendHeader(w.output, w.version, w.maxPacketBytes)
	}
	if alias != 0 && !known {
		if w.topicAliases == nil {
			w.topicAliases = map[string]uint16{}
		}
		w.topicAliases[w.topic] = alias
	}
	return fits
}

// write adds to the output, and leaves room in it for the header of a usual packet.
func (w *writer) write(bytes []byte) {
	const fullBytes = pooledBufferBytes - 1<<10
	for len(w.output)+len(bytes) > fullBytes {
		room := max(fullBytes-len(w.output), 0)
		w.output, bytes = append(w.output, bytes[:room]...), bytes[room:]
		w.flush()
	}
	w.output = append(w.output, bytes...)
}

func (w *writer) flush() {
	if len(w.output) > 0 && !w.failed {
		err := w.session.ReservePacketIDs(w.reservedIDs)
		if err != nil {
			w.stopSoon(err)
		}
		w.failed = err != nil || w.conn.Write(w.output) != nil
	}
	w.output, w.reservedIDs = w.output[:0], w.reservedIDs[:0]
}
