package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/leanmqtt"
	"github.com/ferrymq/ferry/simulations/internal/load"
)

const mqttBufferBytes = 64 << 10

// mqttClient is a connection whose calls are interrupted when a context ends, and which can still say goodbye.
type mqttClient struct {
	*leanmqtt.Conn
	socket  net.Conn
	unwatch func() bool
	topic   string

	lastID  uint16 // published, or delivered and yet to be acknowledged
	unacked int
}

func dialMQTT(ctx context.Context, at load.Endpoint, clientID string, lasting bool, bufferBytes int) (c *mqttClient, resumed bool, err error) {
	c = &mqttClient{}
	if c.socket, err = at.Dial(ctx); err != nil {
		return nil, false, err
	}
	c.unwatch = context.AfterFunc(ctx, func() { _ = c.socket.SetReadDeadline(time.Now()) })
	if c.Conn, resumed, err = leanmqtt.Connect(c.socket, clientID, lasting, bufferBytes); err != nil {
		c.abort()
	}
	return c, resumed, err
}

// mqttRoute goes at QoS 1 to a subscriber whose session outlasts its connection.
func mqttRoute(at load.Endpoint) load.Route {
	const topic = "sensor/reading"
	return load.Route{
		Publisher: func(ctx context.Context, _ int) (load.Publisher, error) {
			c, _, err := dialMQTT(ctx, at, "publisher", false, mqttBufferBytes)
			if err == nil {
				c.topic = topic
			}
			return c, err
		},
		Consumer: func(ctx context.Context, _ int) (load.Consumer, error) {
			c, resumed, err := dialMQTT(ctx, at, "consumer", true, mqttBufferBytes)
			if err == nil && !resumed {
				err = c.Subscribe(topic, 1)
			}
			return c, err
		},
	}
}

func (c *mqttClient) Publish(body []byte) error {
	if err := c.awaitAcks(leanmqtt.Window - 1); err != nil {
		return err
	}
	c.lastID, c.unacked = c.lastID%0xFFFF+1, c.unacked+1
	if c.Conn.Publish(c.topic, 1, c.lastID, body); c.Gathered() >= mqttBufferBytes {
		return c.Push()
	}
	return nil
}

func (c *mqttClient) Flush() error { return c.awaitAcks(0) }

func (c *mqttClient) awaitAcks(most int) error {
	for ; c.unacked > most; c.unacked-- {
		if _, err := c.expect(leanmqtt.Puback); err != nil {
			return err
		}
	}
	return nil
}

func (c *mqttClient) expect(kind byte) (leanmqtt.Packet, error) {
	packet, err := c.Conn.Next()
	if err == nil && packet.Type != kind {
		err = fmt.Errorf("an unexpected packet of type 0x%X", packet.Type)
	}
	return packet, err
}

func (c *mqttClient) Next() ([]byte, error) {
	if c.lastID != 0 {
		c.Ack(leanmqtt.Puback, c.lastID)
	}
	packet, err := c.expect(leanmqtt.Publish)
	if c.lastID = packet.ID; err != nil {
		c.lastID = 0
	}
	return packet.Body, err
}

func (c *mqttClient) Close() {
	if c.unwatch(); c.socket.SetDeadline(time.Now().Add(goodbyeTimeout)) == nil {
		_ = c.Disconnect() // at worst a few messages stay queued, which the next run counts as stale
	}
	c.abort()
}

func (c *mqttClient) abort() {
	c.unwatch()
	c.socket.Close()
}
