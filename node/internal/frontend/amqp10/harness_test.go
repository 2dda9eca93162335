package amqp10

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/Azure/go-amqp"
	rabbit "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func second[T any](_ T, err error) error { return err }

func equal(t testing.TB, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func refusedWith(t *testing.T, err error, condition wire.Condition) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), string(condition)) {
		t.Fatalf("got %v, want %s", err, condition)
	}
}

// slowDisk makes every fsync wait while its gate is shut, and otherwise skips it.
type slowDisk struct {
	store.Disk
	gate atomic.Pointer[chan struct{}]
}

type slowFile struct {
	store.File
	disk *slowDisk
}

func (d *slowDisk) Open(path string, create bool) (store.File, error) {
	file, err := d.Disk.Open(path, create)
	return slowFile{file, d}, err
}

func (d *slowDisk) shut() (open func()) {
	gate := make(chan struct{})
	d.gate.Store(&gate)
	return func() { close(gate) }
}

func (f slowFile) Sync() error {
	if gate := f.disk.gate.Load(); gate != nil {
		<-*gate
	}
	return nil
}

// site is a real store, core and server, which clients reach through pipes.
type site struct {
	t      testing.TB
	dir    string
	disk   *slowDisk
	store  *store.Store
	core   *broker.Broker
	gate   *auth.Gate
	server *amqp091.Server
}

// inBubble runs a test in virtual time.
func inBubble(t *testing.T, test func(*testing.T, *site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, startSite(t)) })
}

func startSite(t testing.TB) *site {
	s := &site{t: t, dir: t.TempDir(), disk: &slowDisk{Disk: store.OSDisk()}}
	s.start()
	t.Cleanup(s.stop)
	return s
}

func (s *site) start() {
	s.store = must(store.Open(s.dir, store.Options{Disk: s.disk}))
	s.core = must(broker.New(s.store, nil))
	s.gate = auth.New(s.core)
	s.server = amqp091.New(s.gate, amqp091.Options{Sibling: New(s.gate, Options{Version: "1.2.3"})})
}

func (s *site) stop() {
	s.core.Close()
	equal(s.t, errors.Join(s.server.Close(), s.store.Close()), nil)
}

type loopback struct{ net.Conn }

func (loopback) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// Read fails as a socket's does, which the client takes for a clean close.
func (c loopback) Read(into []byte) (int, error) {
	count, err := c.Conn.Read(into)
	if errors.Is(err, io.ErrClosedPipe) {
		err = net.ErrClosed
	}
	return count, err
}

func (s *site) dial() net.Conn {
	near, far := net.Pipe()
	s.server.ServeConn(loopback{near})
	s.t.Cleanup(func() { _ = far.Close() })
	return loopback{far}
}

func (s *site) declare(spec routing.QueueSpec) {
	client := must(s.core.Connect("/"))
	defer client.Close()
	spec.Durable = true
	must(client.DeclareQueue(spec, false))
}

func (s *site) limit(limits quota.Limits) {
	s.store.Update(func(tx *store.Tx) { s.core.SetLimits(tx, quota.Limits{}, func(string) quota.Limits { return limits }) })
}

// holds checks every queue, as "name ready+unacknowledged", once nothing more can happen.
func (s *site) holds(want ...string) {
	s.t.Helper()
	synctest.Wait()
	var got []string
	for _, q := range s.core.Inventory.Queues(vhosts.Scope{}) {
		name := q.Spec.Name
		if vhosts.Fleeting(name) {
			name = "temporary"
		}
		got = append(got, fmt.Sprintf("%s %d+%d", name, q.Ready, q.Unacked))
	}
	equal(s.t, got, want)
}

func (s *site) oldClient() *rabbit.Channel {
	conn := must(rabbit.Open(s.dial(), rabbit.Config{SASL: []rabbit.Authentication{&rabbit.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/"}))
	s.t.Cleanup(func() { _ = conn.Close() })
	return must(conn.Channel())
}

// user is a connection of the real client, with one session.
type user struct {
	*amqp.Session
	t    testing.TB
	conn *amqp.Conn
}

func (s *site) tryConnect(options *amqp.ConnOptions) (*amqp.Conn, error) {
	conn, err := amqp.NewConn(s.t.Context(), s.dial(), options)
	if err == nil {
		s.t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (s *site) connect() user { return s.connectAs("") }

func (s *site) connectAs(container string) user {
	conn := must(s.tryConnect(&amqp.ConnOptions{ContainerID: container, SASLType: amqp.SASLTypePlain("guest", "guest")}))
	return user{must(conn.NewSession(s.t.Context(), nil)), s.t, conn}
}

func (u user) sender(address string, capabilities ...string) *amqp.Sender {
	return must(u.NewSender(u.t.Context(), address, &amqp.SenderOptions{TargetCapabilities: capabilities}))
}

func (u user) post(address string, messages ...*amqp.Message) {
	u.t.Helper()
	sender := u.sender(address)
	for _, m := range messages {
		equal(u.t, u.outcome(sender, m), &amqp.StateAccepted{})
	}
	equal(u.t, sender.Close(u.t.Context()), nil)
}

func (u user) send(address string, bodies ...string) {
	u.t.Helper()
	for _, body := range bodies {
		u.post(address, amqp.NewMessage([]byte(body)))
	}
}

func (u user) outcome(sender *amqp.Sender, m *amqp.Message) amqp.DeliveryState {
	receipt := must(sender.SendWithReceipt(u.t.Context(), m, nil))
	return must(receipt.Wait(u.t.Context()))
}

func (u user) receiver(address string, options amqp.ReceiverOptions) *amqp.Receiver {
	if options.Credit == 0 {
		options.Credit = 100
	}
	defer synctest.Wait() // for its credit to arrive
	return must(u.NewReceiver(u.t.Context(), address, &options))
}

// hears checks all that a receiver has been sent, and leaves it unsettled.
func (u user) hears(r *amqp.Receiver, want ...string) (messages []*amqp.Message) {
	u.t.Helper()
	var got []string
	for synctest.Wait(); ; synctest.Wait() {
		m := r.Prefetched()
		if m == nil {
			break
		}
		messages, got = append(messages, m), append(got, string(m.GetData()))
	}
	equal(u.t, got, want)
	return messages
}

func tagged(body string, pairs ...any) *amqp.Message {
	m := amqp.NewMessage([]byte(body))
	m.ApplicationProperties = map[string]any{}
	for i := 0; i < len(pairs); i += 2 {
		m.ApplicationProperties[pairs[i].(string)] = pairs[i+1]
	}
	return m
}

// peer sends single frames, for what the real client cannot or will not do. It has one session, on channel 0.
type peer struct {
	t      testing.TB
	conn   net.Conn
	frames chan []byte
	nextID uint32
}

// listen reads the frames that follow a number of header bytes.
func (s *site) listen(skip int) *peer {
	p := &peer{t: s.t, conn: s.dial(), frames: make(chan []byte, 1<<14)}
	go func() {
		defer close(p.frames)
		_, err := io.CopyN(io.Discard, p.conn, int64(skip))
		for size := make([]byte, 4); err == nil; {
			if _, err = io.ReadFull(p.conn, size); err == nil {
				frame := append(bytes.Clone(size), make([]byte, int(size[1])<<16+int(size[2])<<8+int(size[3])-4)...)
				if _, err = io.ReadFull(p.conn, frame[4:]); len(frame) > wire.FrameHeaderBytes {
					p.frames <- frame
				}
			}
		}
	}()
	return p
}

func (s *site) peer(frameBytes, window uint32) *peer {
	p := s.listen(len(wire.ProtocolHeader))
	p.write(opening(frameBytes, window))
	p.expect(wire.OpenType)
	p.expect(wire.BeginType)
	return p
}

func opening(frameBytes, window uint32) []byte {
	open := wire.Open{ContainerID: "peer", MaxFrameBytes: frameBytes, ChannelMax: 10}
	return (&wire.Begin{IncomingWindow: window}).Append(open.Append([]byte(wire.ProtocolHeader)), 0)
}

func (p *peer) write(data []byte) { _, _ = p.conn.Write(data) } // what is read next shows any failure

func (p *peer) send(frame interface{ Append([]byte, uint16) []byte }) { p.write(frame.Append(nil, 0)) }

func (p *peer) expect(performative wire.Descriptor) (frame wire.Frame) {
	p.t.Helper()
	select {
	case data := <-p.frames:
		must(wire.CutFrame(data, maxFrameBytes, &frame))
	case <-time.After(2 * idleTimeout):
	}
	if frame.Performative != performative {
		p.t.Fatalf("got performative %#x, want %#x: %+v", frame.Performative, performative, frame)
	}
	return frame
}

func (p *peer) quiet() {
	p.t.Helper()
	synctest.Wait()
	equal(p.t, len(p.frames), 0)
}

func (p *peer) closedWith(condition wire.Condition) {
	p.t.Helper()
	frame := p.expect(wire.CloseType)
	equal(p.t, frame.Fields.Error().Condition, condition)
}

func target(address string) wire.Value {
	return (&wire.Terminus{Address: address}).Encode(wire.TargetType)
}

func source(address string) wire.Value {
	return (&wire.Terminus{Address: address}).Encode(wire.SourceType)
}

func (p *peer) attachSender(handle uint32, to wire.Value) {
	p.t.Helper()
	p.send(&wire.Attach{Name: "sender", Handle: handle, SendMode: wire.SendMixed, Target: to})
	p.expect(wire.AttachType)
	p.expect(wire.FlowType)
}

func (p *peer) attachReceiver(handle uint32, address string) {
	p.t.Helper()
	p.send(&wire.Attach{Name: "receiver", Handle: handle, Receiver: true, Source: source(address)})
	p.expect(wire.AttachType)
}

func (p *peer) grant(handle, count, credit uint32) {
	p.send(&wire.Flow{IncomingWindow: window, OnLink: true, Handle: handle, DeliveryCount: count, Credit: credit})
}

func data(body string) []byte {
	return wire.AppendVariable(wire.AppendDescriptor(nil, wire.DataSection), wire.Binary8, body)
}

func transfer(t wire.Transfer, payload []byte) []byte {
	return append(t.Append(nil, 0, len(payload)), payload...)
}

func (p *peer) transfer(t wire.Transfer, payload []byte) {
	t.First, t.ID = true, p.nextID
	p.nextID++
	p.write(transfer(t, payload))
}

func (p *peer) disposition() (d wire.Disposition) {
	p.t.Helper()
	frame := p.expect(wire.DispositionType)
	d.Read(&frame.Fields)
	return d
}

func (p *peer) flow() (f wire.Flow) {
	p.t.Helper()
	frame := p.expect(wire.FlowType)
	f.Read(&frame.Fields)
	return f
}

func (p *peer) detached() (d wire.Detach) {
	p.t.Helper()
	frame := p.expect(wire.DetachType)
	d.Read(&frame.Fields)
	return d
}

// gets takes a delivery of one frame.
func (p *peer) gets(body string) (id uint32, header wire.Header) {
	p.t.Helper()
	frame := p.expect(wire.TransferType)
	var t wire.Transfer
	var m wire.Message
	t.Read(&frame.Fields)
	equal(p.t, m.Parse(frame.Payload), nil)
	equal(p.t, string(m.Body.Value.Data), body)
	return t.ID, m.Header
}

func (p *peer) settle(id uint32, state wire.State) {
	p.send(&wire.Disposition{Receiver: true, First: id, Last: id, Settled: true, State: state})
}
