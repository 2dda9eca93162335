package mqtt

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// gatedDisk is the real disk, less its fsyncs. Its writes can be held back, and then lost.
type gatedDisk struct {
	store.Disk
	mutex sync.Mutex
	gate  chan struct{}
	dead  bool
	full  bool
	fault bool // writes fail, as on a disk that may recover
}

type gatedFile struct {
	store.File
	disk *gatedDisk
}

func (d *gatedDisk) set(held, dead bool) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.gate != nil {
		close(d.gate)
	}
	if d.gate, d.dead = nil, dead; held {
		d.gate = make(chan struct{})
	}
}

func (d *gatedDisk) pass() error {
	for {
		d.mutex.Lock()
		gate, dead, fault := d.gate, d.dead, d.fault
		d.mutex.Unlock()
		if dead {
			return errors.New("the power is off")
		} else if fault {
			return syscall.EIO
		} else if gate == nil {
			return nil
		}
		<-gate
	}
}

func (d *gatedDisk) Open(path string, create bool) (store.File, error) {
	file, err := d.Disk.Open(path, create)
	return gatedFile{file, d}, err
}

func (d *gatedDisk) Space(string) (free, total int64, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if total = 1 << 40; !d.full {
		free = total
	}
	return free, total, nil
}

func (d *gatedDisk) SyncDir(string) error                 { return nil }
func (d *gatedDisk) IndexFile(path string) (string, bool) { return path, false }
func (d *gatedDisk) ChangeIndex(_ string, change func() error) error {
	if err := d.pass(); err != nil {
		return err
	}
	return change()
}

func (f gatedFile) Sync() error { return f.disk.pass() }
func (f gatedFile) WriteAt(data []byte, at int64) (int, error) {
	if err := f.disk.pass(); err != nil {
		return 0, err
	}
	return f.File.WriteAt(data, at)
}

// site is a server on a real store, in a bubble.
type site struct {
	t       *testing.T
	dir     string
	options Options
	full    bool // the disk, from the next start
	users   []topology.User
	longest time.Duration
	clock   func() time.Time
	disk    *gatedDisk
	store   *store.Store
	core    *broker.Broker
	gate    *auth.Gate
	server  *Server
}

func withSite(t *testing.T, test func(s *site)) {
	t.Parallel()
	inBubble(t, test)
}

func inBubble(t *testing.T, test func(s *site)) {
	synctest.Test(t, func(t *testing.T) {
		s := &site{t: t, dir: t.TempDir()}
		s.start()
		defer s.stop()
		test(s)
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *site) start() {
	s.disk = &gatedDisk{Disk: store.OSDisk(), full: s.full}
	s.store = must(store.Open(s.dir, store.Options{Disk: s.disk, Clock: s.clock}))
	s.core = must(broker.New(s.store, nil))
	s.core.Vhosts.Resume()
	s.gate = auth.New(s.core)
	s.applyUsers()
	s.server = New(s.gate, must(s.core.OpenSessions(cmp.Or(s.longest, session.Forever), s.gate.PermitOf)), s.options)
}

func (s *site) stop() {
	s.core.Close()
	_ = s.server.Close()
	s.server.sessions.Close()
	_ = s.store.Close() // after a crash it reports the dead disk
}

func (s *site) holdDisk()    { synctest.Wait(); s.disk.set(true, false) }
func (s *site) releaseDisk() { s.disk.set(false, false) }

// crash loses whatever the disk has been holding back.
func (s *site) crash() {
	synctest.Wait()
	s.disk.set(false, true)
	s.stop()
	s.start()
}

func (s *site) queue(clientID string) (status vhosts.QueueStatus) {
	synctest.Wait()
	for _, each := range s.core.Inventory.QueueStatuses() {
		if each.Name == sessionName("guest", clientID) {
			status = each
		}
	}
	return status
}

func (s *site) storedKeys() (keys []string) {
	synctest.Wait()
	s.store.Update(func(tx *store.Tx) { keys = tx.Keys("broker/") })
	return keys
}

// peer speaks MQTT 5 through Paho's codec, one packet at a time.
type peer struct {
	t      *testing.T
	conn   net.Conn
	lastID uint16

	mutex   sync.Mutex
	deaf    chan struct{} // if not nil, it reads no more until that is closed
	raw     bytes.Buffer
	closed  bool
	last    *packets.Publish
	granted *packets.Properties
}

type loopback struct{ net.Conn }

func (loopback) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func (s *site) dial() *peer {
	near, far := net.Pipe()
	s.server.ServeConn(loopback{far})
	p := &peer{t: s.t, conn: near}
	go func() {
		for buffer := make([]byte, 4096); ; {
			count, err := near.Read(buffer)
			p.mutex.Lock()
			p.raw.Write(buffer[:count])
			p.closed = err != nil
			deaf := p.deaf
			if p.mutex.Unlock(); err != nil {
				return
			} else if deaf != nil {
				<-deaf
			}
		}
	}()
	return p
}

type connectOption func(*packets.Connect)

func lasting(seconds uint32) connectOption {
	return func(c *packets.Connect) { c.CleanStart, c.Properties.SessionExpiryInterval = false, &seconds }
}

func fresh(c *packets.Connect) { c.CleanStart = true }

func will(topic string, delaySeconds uint32) connectOption {
	return func(c *packets.Connect) {
		c.WillFlag, c.WillTopic, c.WillMessage, c.WillQOS = true, topic, []byte("gone"), 1
		c.WillProperties = &packets.Properties{WillDelayInterval: &delaySeconds}
	}
}

func (s *site) attempt(clientID string, options ...connectOption) *peer {
	connect := &packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: clientID, CleanStart: true, Properties: &packets.Properties{}}
	for _, option := range options {
		option(connect)
	}
	p := s.dial()
	p.send(connect)
	return p
}

func (s *site) connect(clientID string, options ...connectOption) *peer {
	s.t.Helper()
	return s.attempt(clientID, options...).hears("connack")
}

func (p *peer) send(packet packets.Packet) *peer {
	var encoded bytes.Buffer
	must(packet.WriteTo(&encoded))
	return p.write(encoded.String())
}

func (p *peer) write(raw string) *peer {
	_, _ = p.conn.Write([]byte(raw)) // a refusal shows in what is heard
	return p
}

func (p *peer) hangUp() {
	_ = p.conn.Close()
	synctest.Wait()
}

// publish takes "topic=payload", with "!" after it to retain.
func (p *peer) publish(text string, qos byte, properties ...packets.Properties) *peer {
	text, retain := strings.CutSuffix(text, "!")
	topic, payload, _ := strings.Cut(text, "=")
	p.lastID++
	return p.send(&packets.Publish{
		Topic: topic, Payload: []byte(payload), QoS: qos, Retain: retain, PacketID: p.lastID, Properties: &append(properties, packets.Properties{})[0],
	})
}

func (p *peer) subscribeWith(options packets.SubOptions, identifier int) *peer {
	properties := &packets.Properties{}
	if identifier != 0 {
		properties.SubscriptionIdentifier = &identifier
	}
	return p.send(&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{options}, Properties: properties})
}

func (p *peer) subscribe(filter string, qos byte) *peer {
	p.t.Helper()
	return p.subscribeWith(packets.SubOptions{Topic: filter, QoS: qos}, 0).hears(fmt.Sprintf("suback %02x", qos))
}

func (p *peer) unsubscribe(filter string) *peer {
	return p.send(&packets.Unsubscribe{PacketID: 1, Topics: []string{filter}})
}

func (p *peer) ack(kind wire.Type, id uint16) *peer {
	return p.write(string(wire.AppendAck(nil, wire.V5, kind, id, wire.Success, "")))
}

// heard describes what has come since the last call.
func (p *peer) heard() string {
	synctest.Wait()
	p.mutex.Lock()
	defer p.mutex.Unlock()
	var all []string
	for p.raw.Len() > 0 {
		all = append(all, p.describe(p.raw.Bytes()[0], must(packets.ReadPacket(&p.raw)).Content))
	}
	if p.closed {
		all = append(all, "closed")
	}
	return strings.Join(all, ", ")
}

func (p *peer) hears(want string) *peer {
	p.t.Helper()
	equal(p.t, "heard", p.heard(), want)
	return p
}

// hearsBytes is for MQTT 3.1.1.
func (p *peer) hearsBytes(want string, closed bool) *peer {
	p.t.Helper()
	synctest.Wait()
	p.mutex.Lock()
	defer p.mutex.Unlock()
	equal(p.t, "heard", fmt.Sprintf("%q %v", p.raw.Next(p.raw.Len()), p.closed), fmt.Sprintf("%q %v", want, closed))
	return p
}

func (p *peer) describe(first byte, packet packets.Packet) string {
	when := func(holds bool, format string, args ...any) string {
		if holds {
			return fmt.Sprintf(format, args...)
		}
		return ""
	}
	coded := func(name string, id uint16, reason byte) string {
		return name + when(id != 0, " #%d", id) + when(reason != 0, " %02x", reason)
	}
	switch v := packet.(type) {
	case *packets.Connack:
		p.granted = v.Properties
		return coded("connack", 0, v.ReasonCode) + when(v.SessionPresent, " present")
	case *packets.Publish:
		p.last = v
		return fmt.Sprintf("%s=%s", v.Topic, v.Payload) + when(first&1 != 0, "!") + when(v.QoS > 0, " q%d#%d", v.QoS, v.PacketID) + when(first&8 != 0, " dup")
	case *packets.Puback:
		return coded("puback", v.PacketID, v.ReasonCode)
	case *packets.Pubrec:
		return coded("pubrec", v.PacketID, v.ReasonCode)
	case *packets.Pubrel:
		return coded("pubrel", v.PacketID, v.ReasonCode)
	case *packets.Pubcomp:
		return coded("pubcomp", v.PacketID, v.ReasonCode)
	case *packets.Suback:
		return fmt.Sprintf("suback %x", v.Reasons)
	case *packets.Unsuback:
		return fmt.Sprintf("unsuback %x", v.Reasons)
	case *packets.Disconnect:
		return coded("disconnect", 0, v.ReasonCode)
	}
	return "pingresp"
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s:\n got %.300v\nwant %.300v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// pass moves the bubble's clock on.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
