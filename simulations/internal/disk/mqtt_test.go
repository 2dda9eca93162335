package disk

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/leanmqtt"
)

// exactlyOnce is the state that MQTT asks of a client that sends itself numbers at QoS 2. It
// reuses few identifiers, so that any that the broker wrongly remembers or forgets soon shows.
type exactlyOnce struct {
	count, sent int
	publishing  map[uint16]int // the number under each identifier; -1 once it has been released
	receiving   map[uint16]bool
	received    []int
	subscribed  bool
}

func (c *exactlyOnce) done() bool {
	return len(c.received) >= c.count && len(c.publishing)+len(c.receiving) == 0
}

// converse goes on until it is done, or the connection fails.
func (c *exactlyOnce) converse(t *testing.T, s *site) {
	socket, err := s.listener.Dial()
	if err != nil {
		return
	}
	defer socket.Close()
	conn, resumed, err := leanmqtt.Connect(socket, "device", true, 4096)
	if err == nil && !c.subscribed {
		err = conn.Subscribe("numbers", 2)
		c.subscribed = err == nil
	} else if err == nil && !resumed {
		t.Error("the session is lost")
	}
	publish := func(id uint16) { conn.Publish("numbers", 2, id, strconv.AppendInt(nil, int64(c.publishing[id]), 10)) }
	for _, id := range slices.SortedFunc(maps.Keys(c.publishing), func(a, b uint16) int { return c.publishing[a] - c.publishing[b] }) {
		if c.publishing[id] < 0 {
			conn.Ack(leanmqtt.Pubrel, id)
		} else {
			publish(id)
		}
	}
	for err == nil && !c.done() {
		for id := uint16(1); id <= 4 && c.sent < c.count; id++ {
			if _, busy := c.publishing[id]; !busy {
				c.publishing[id], c.sent = c.sent, c.sent+1
				publish(id)
			}
		}
		var packet leanmqtt.Packet
		if packet, err = conn.Next(); err == nil {
			c.take(conn, packet)
		}
	}
}

func (c *exactlyOnce) take(conn *leanmqtt.Conn, packet leanmqtt.Packet) {
	switch id := packet.ID; packet.Type {
	case leanmqtt.Pubrec:
		c.publishing[id] = -1
		conn.Ack(leanmqtt.Pubrel, id)
	case leanmqtt.Pubcomp:
		delete(c.publishing, id)
	case leanmqtt.Publish:
		if number, _ := strconv.Atoi(string(packet.Body)); !c.receiving[id] {
			c.receiving[id], c.received = true, append(c.received, number)
		}
		conn.Ack(leanmqtt.Pubrec, id)
	case leanmqtt.Pubrel:
		delete(c.receiving, id)
		conn.Ack(leanmqtt.Pubcomp, id)
	}
}

func TestRandomPowerCutsLeaveMQTTsQoS2ExactlyOnce(t *testing.T) {
	const cuts = 15
	for seed := range uint64(3) {
		withSites(t, seed, "amqp = 'off'\nmqtt = '127.0.0.1:1883'", func(near, _ *site) {
			random := rand.New(rand.NewPCG(seed, 0))
			client := &exactlyOnce{count: 200, publishing: map[uint16]int{}, receiving: map[uint16]bool{}}
			for life := range cuts + 1 {
				near.boot()
				go client.converse(near.t, near)
				if life == cuts {
					time.Sleep(5 * time.Second)
				} else {
					time.Sleep(time.Duration(random.Int64N(int64(15 * time.Millisecond))))
				}
				near.cutPower()
				synctest.Wait()
				if life == cuts-1 && (len(client.received) < cuts || client.done()) {
					near.t.Errorf("seed %d: the cuts missed the traffic: %d had arrived", seed, len(client.received))
				}
			}
			for i, number := range client.received {
				if number != i {
					near.t.Fatalf("seed %d: message %d is %d", seed, i, number)
				}
			}
			if !client.done() {
				near.t.Errorf("seed %d: stuck at %+v", seed, client)
			}
		})
	}
}
