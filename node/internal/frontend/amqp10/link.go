package amqp10

import (
	"cmp"
	"crypto/rand"
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/mapping"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// maxLinks bounds those of all of a connection's sessions.
const maxLinks = 16_384

// link is what links of both directions have.
type link struct {
	session *session
	handle  uint32
	// temporary is the queue that was made for the link, and is deleted with it. It is the reader's.
	temporary string
	// ended is set once either side has decided to detach. The link stays in its session until the client has done so.
	ended    atomic.Bool
	detached bool // the writer has said so
}

func unattached(handle uint32) error {
	return wire.Errorf(wire.UnattachedHandle, "no link that could take this frame has the handle %d", handle)
}

// attach answers a link that it must refuse with no terminus, and then detaches it. That leaves the session's other links alone.
func (c *connection) attach(s *session, frame *wire.Frame) error {
	var asked wire.Attach
	asked.Read(&frame.Fields)
	switch err := cmp.Or(frame.Fields.Err(), c.flush()); {
	case err != nil:
		return err
	case asked.Handle > maxHandle:
		return wire.Errorf(wire.FramingError, "handle %d is beyond the handle-max of %d", asked.Handle, maxHandle)
	case s.inbound[asked.Handle] != nil || s.outbound[asked.Handle] != nil:
		return wire.Errorf(wire.HandleInUse, "handle %d is in use", asked.Handle)
	case c.links == maxLinks:
		return wire.Errorf(wire.ResourceLimitExceeded, "a connection may have %d links", maxLinks)
	}
	c.links, c.attached = c.links+1, c.attached+1
	answer := wire.Attach{Name: asked.Name, Handle: asked.Handle, Receiver: !asked.Receiver, SendMode: asked.SendMode, ReceiveMode: asked.ReceiveMode}
	var l *link
	var err error
	if asked.Receiver {
		out := &outbound{link: link{session: s, handle: asked.Handle}}
		s.outbound[asked.Handle], l, answer.Target = out, &out.link, asked.Target
		err = c.attachOutbound(out, &asked, answer)
	} else {
		in := &inbound{link: link{session: s, handle: asked.Handle}}
		s.inbound[asked.Handle], l, answer.Source = in, &in.link, asked.Source
		err = c.attachInbound(in, &asked, answer)
	}
	refused := localRefusal(err)
	if refused == nil {
		return err
	}
	c.server.options.Logger.Warn("refused an AMQP 1.0 link", "client", c.conn.Socket.RemoteAddr().String(), "refusal", refused.Condition, "reason", err)
	encoded := answer.Append(nil, s.channel)
	c.notes.post(func(w *writer) { w.frame(encoded) })
	c.notes.fail(l, refused)
	return nil
}

func (c *connection) detach(s *session, frame *wire.Frame) error {
	var asked wire.Detach
	asked.Read(&frame.Fields)
	if err := cmp.Or(frame.Fields.Err(), c.flush()); err != nil {
		return err
	}
	if out := s.outbound[asked.Handle]; out != nil {
		delete(s.outbound, asked.Handle)
		return c.detachOutbound(out, asked.Closed)
	}
	in := s.inbound[asked.Handle]
	if in == nil {
		return unattached(asked.Handle)
	}
	delete(s.inbound, asked.Handle)
	c.dropInbound(in)
	c.notes.post(func(w *writer) { w.detach(&in.link, asked.Closed, nil) })
	return nil
}

func (c *connection) dropLink(l *link) {
	c.links--
	if l.ended.Store(true); l.temporary != "" {
		_, _ = c.client.DeleteQueue(l.temporary, false, false) // at worst it goes with the connection
	}
}

func isTopic(t *wire.Terminus) bool {
	return t.Capabilities.Has("topic") || t.Capabilities.Has("temporary-topic")
}

// resolve finds where a terminus leads. For a dynamic one it makes a node, and sets the address.
func (c *connection) resolve(l *link, t *wire.Terminus) (to mapping.Address, err error) {
	switch {
	case !t.Dynamic:
		return mapping.ParseAddress(t.Address, isTopic(t))
	case isTopic(t): // a key that nobody can guess needs no node
		to = mapping.Address{Exchange: mapping.TopicExchange, Key: "temporary." + rand.Text(), Topic: true}
	default:
		to.Key, err = c.temporaryQueue(l)
	}
	t.Address = to.String()
	return to, err
}

func (c *connection) temporaryQueue(l *link) (string, error) {
	info, err := c.client.DeclareQueue(routing.QueueSpec{Exclusive: true}, false)
	l.temporary = info.Name
	return info.Name, err
}

// declaring calls use, and once more if it had to make the queue first. A queue that exists is taken as it is, and needs no right to configure it.
func (c *connection) declaring(to mapping.Address, use func() error) error {
	err := use()
	if !to.Declares || !isMissing(err) {
		return err
	}
	if _, err := c.client.DeclareQueue(routing.QueueSpec{Name: to.Key, Durable: true}, false); err != nil {
		return err
	}
	return use()
}
