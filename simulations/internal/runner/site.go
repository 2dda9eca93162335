package runner

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/disk"
	"github.com/ferrymq/ferry/simulations/internal/pipe"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

const restartDelay = 10 * time.Second

// site is one machine, and the supervisor that keeps its node running unless a fault says otherwise.
// Faults may overlap, so each is counted.
type site struct {
	name   string
	config node.Config
	host   *wan.Host
	disk   *disk.Disk
	// outside finds the emulated broker at an address, or nil.
	outside func(address string) *site

	clockError atomic.Int64 // a duration

	mu                   sync.Mutex
	changed              chan struct{} // closed and replaced at each change
	kills, pauses, fills int
	failures             int  // of fsync
	hangs                int  // of the disk alone
	linkedClones         int  // second nodes that have a link, and so answer for the site
	awaitsApply          bool // no topology has listed it yet
	endLife              context.CancelFunc
	listener, mqtt       *pipe.Listener
	node                 *node.Node // nil unless it is serving
}

func (s *site) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// await waits until ready, which is called under the lock, returns true.
func (s *site) await(ctx context.Context, ready func() bool) bool {
	for ctx.Err() == nil {
		s.mu.Lock()
		done, changed := ready(), s.changed
		s.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}

// supervise runs one life of the node after another until ctx ends.
func (s *site) supervise(ctx context.Context, fail func(check, message string)) {
	for {
		var life context.Context
		config := s.config
		if !s.await(ctx, func() bool {
			on := s.kills == 0 && !s.awaitsApply
			if on {
				life, s.endLife = context.WithCancel(ctx)
				s.equip(life, &config)
			}
			return on
		}) {
			return
		}
		if err := s.live(life, config); err != nil {
			fail("node", err.Error())
			bubble.Sleep(life, restartDelay)
		}
	}
}

// equip gives one life its disk and sockets. One that is killed while it starts gets no link socket.
func (s *site) equip(life context.Context, config *node.Config) {
	listener, mqtt := pipe.Listen(), pipe.Listen()
	s.mqtt = mqtt
	mqtt.Pause(s.pauses > 0)
	listener.Pause(s.pauses > 0)
	s.listener, config.Disk = listener, s.disk.Mount()
	config.Clock = s.wallClock
	config.Network.Listen = func(address string) (net.Listener, error) {
		if address == mqttAddress {
			return mqtt, nil
		}
		return listener, nil
	}
	config.Network.Dial = s.dialOutside
	config.Network.ListenPacket = func(address string) (net.PacketConn, error) {
		if life.Err() != nil {
			return nil, life.Err()
		}
		return s.host.ListenPacket(address)
	}
	config.Network.ListenLink = func(address string) (net.Listener, error) {
		if life.Err() != nil {
			return nil, life.Err()
		}
		return s.host.ListenStream(address)
	}
	config.Network.DialLink = s.host.DialStream
}

// live returns an error if the node fails by itself.
func (s *site) live(life context.Context, config node.Config) error {
	running, err := node.Start(config)
	if err != nil {
		s.mu.Lock()
		excused := life.Err() != nil || s.fills+s.failures > 0
		s.mu.Unlock()
		if excused {
			bubble.Sleep(life, restartDelay)
			return nil
		}
		return fmt.Errorf("%s did not start: %w", s.name, err)
	}
	s.change(func() {
		if life.Err() == nil {
			s.node = running
		}
	})
	select {
	case <-life.Done():
	case <-running.Done():
		if life.Err() == nil {
			err = fmt.Errorf("%s stopped by itself: %w", s.name, running.Err())
		}
	}
	s.change(s.sever)
	_ = running.Close() // a node whose disk is gone rightly reports that here
	return err
}

func (s *site) sever() {
	s.node = nil
	s.host.Sever()
	if s.listener != nil {
		s.listener.Sever()
		s.mqtt.Sever()
	}
}

// kill stops the machine, with the given effect on its disk, until revive is called.
func (s *site) kill(strike func(*disk.Disk)) (revive func()) {
	s.change(func() {
		s.kills++
		if s.endLife != nil {
			s.endLife()
		}
		s.sever()
		strike(s.disk)
	})
	return func() { s.change(func() { s.kills-- }) }
}

func (s *site) pause() (resume func()) {
	return s.count(&s.pauses, func(paused bool) {
		s.host.Pause(paused)
		s.disk.Pause(paused || s.hangs > 0)
		if s.listener != nil { // a site that is added later has none yet
			s.listener.Pause(paused)
			s.mqtt.Pause(paused)
		}
	})
}

func (s *site) fill() (free func()) { return s.count(&s.fills, s.disk.Fill) }

func (s *site) count(faults *int, set func(bool)) (undo func()) {
	add := func(n int) {
		s.change(func() {
			*faults += n
			set(*faults > 0)
		})
	}
	add(1)
	return func() { add(-1) }
}

// serving returns the node if it can answer now.
func (s *site) serving() *node.Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pauses > 0 {
		return nil
	}
	return s.node
}

// awaitNode returns the node once it can answer, or nil if ctx ends first.
func (s *site) awaitNode(ctx context.Context) (running *node.Node, listener *pipe.Listener) {
	if !s.await(ctx, func() bool {
		running, listener = s.node, s.listener
		return running != nil && s.pauses == 0
	}) {
		return nil, nil
	}
	return running, listener
}

func (s *site) dial(ctx context.Context) (net.Conn, error) {
	if _, listener := s.awaitNode(ctx); listener != nil {
		return listener.Dial()
	}
	return nil, ctx.Err()
}
