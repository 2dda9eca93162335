package runner

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/disk"
	"github.com/ferrymq/ferry/simulations/internal/pipe"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

const restartDelay = 10 * time.Second

// machine is one computer, and the supervisor that keeps its node running unless a fault says otherwise.
// Faults may overlap, so each is counted.
type machine struct {
	*guarded // its site's
	site     *site
	name     string // that of its folder
	replica  string // empty if it is the site's only machine
	config   node.Config
	host     *wan.Host
	disk     *disk.Disk

	clockError atomic.Int64 // a duration

	kills, pauses, fills int
	failures             int       // of fsync
	hangs                int       // of the disk alone
	cuts                 int       // from the other replicas
	wiped                bool      // and not yet seen to vote again
	started              time.Time // when its node did
	endLife              context.CancelFunc
	listener, mqtt       *pipe.Listener
	node                 *node.Node // nil unless it is running
}

// supervise runs one life of the node after another until ctx ends.
func (m *machine) supervise(ctx context.Context, fail func(check, message string)) {
	for {
		var life context.Context
		config := m.config
		if !m.await(ctx, func() bool {
			on := m.kills == 0 && !m.site.awaitsApply
			if on {
				life, m.endLife = context.WithCancel(ctx)
				m.equip(life, &config)
			}
			return on
		}) {
			return
		}
		if err := m.live(life, config); err != nil {
			fail("node", err.Error())
			bubble.Sleep(life, restartDelay)
		}
	}
}

// equip gives one life its disk and sockets. One that is killed while it starts gets no link socket.
func (m *machine) equip(life context.Context, config *node.Config) {
	listener, mqtt := pipe.Listen(), pipe.Listen()
	m.mqtt = mqtt
	mqtt.Pause(m.pauses > 0)
	listener.Pause(m.pauses > 0)
	m.listener, config.Disk = listener, m.disk.Mount()
	config.Clock = m.wallClock
	config.Network.Listen = func(address string) (net.Listener, error) {
		if address == mqttAddress {
			return mqtt, nil
		}
		return listener, nil
	}
	config.Network.Dial = m.site.dialOutside
	config.Network.ListenPacket = func(address string) (net.PacketConn, error) {
		if life.Err() != nil {
			return nil, life.Err()
		}
		return m.host.ListenPacket(address)
	}
	config.Network.ListenLink = func(address string) (net.Listener, error) {
		if life.Err() != nil {
			return nil, life.Err()
		}
		return m.host.ListenStream(address)
	}
	config.Network.DialLink = m.host.DialStream
}

// live returns an error if the node fails by itself.
func (m *machine) live(life context.Context, config node.Config) error {
	running, err := node.Start(config)
	if err != nil {
		m.mu.Lock()
		excused := life.Err() != nil || m.fills+m.failures > 0
		m.mu.Unlock()
		if excused {
			bubble.Sleep(life, restartDelay)
			return nil
		}
		return fmt.Errorf("%s did not start: %w", m.name, err)
	}
	m.change(func() {
		if life.Err() == nil {
			m.node, m.started = running, time.Now()
		}
	})
	select {
	case <-life.Done():
	case <-running.Done():
		if life.Err() == nil {
			err = fmt.Errorf("%s stopped by itself: %w", m.name, running.Err())
		}
	}
	m.change(m.sever)
	_ = running.Close() // a node whose disk is gone rightly reports that here
	return err
}

func (m *machine) sever() {
	m.node = nil
	m.host.Sever()
	if m.listener != nil {
		m.listener.Sever()
		m.mqtt.Sever()
	}
}

// kill stops the machine, with the given effect on its disk, until revive is called.
func (m *machine) kill(strike func(*disk.Disk)) (revive func()) {
	m.change(func() {
		m.kills++
		m.site.killed = time.Now()
		if m.endLife != nil {
			m.endLife()
		}
		m.sever()
		strike(m.disk)
	})
	return func() { m.change(func() { m.kills-- }) }
}

func (m *machine) pause() (resume func()) {
	return m.count(&m.pauses, func(paused bool) {
		m.host.Pause(paused)
		m.disk.Pause(paused || m.hangs > 0)
		if m.listener != nil { // a site that is added later has none yet
			m.listener.Pause(paused)
			m.mqtt.Pause(paused)
		}
	})
}

func (m *machine) fill() (free func()) { return m.count(&m.fills, m.disk.Fill) }

func (m *machine) count(faults *int, set func(bool)) (undo func()) {
	add := func(n int) {
		m.change(func() {
			*faults += n
			set(*faults > 0)
		})
	}
	add(1)
	return func() { add(-1) }
}

// answersLocked reports whether its node is running, and not frozen.
func (m *machine) answersLocked() bool { return m.node != nil && m.pauses == 0 }

// soundLocked reports whether no fault keeps it from doing its part.
func (m *machine) soundLocked() bool {
	return m.kills+m.pauses+m.fills+m.failures+m.hangs+m.cuts == 0 && !m.wiped
}
