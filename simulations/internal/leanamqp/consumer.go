package leanamqp

import (
	"errors"
	"net"
)

// maxBodyBytes bounds what a consumer holds.
const maxBodyBytes = 16 << 20

// Consumer reads one queue and acknowledges many messages at a time. One goroutine may use it.
type Consumer struct {
	conn      *conn
	ackEvery  uint64
	delivered uint64 // the tag of the last message returned
	done      uint64 // the tag of the last message that Next was called after
	acked     uint64
	body      []byte
}

// NewConsumer subscribes to a queue, and acknowledges after every ackEvery
// messages, which must not exceed prefetch. Closing the socket ends it.
func NewConsumer(socket net.Conn, login Login, queue string, prefetch, ackEvery uint16) (*Consumer, error) {
	c, err := open(socket, login)
	if err != nil {
		return nil, err
	}
	qos := wire.AppendUint16(wire.AppendUint32(nil, 0), prefetch)
	if err := c.call(workChannel, basicQos, string(qos)+"\x00"); err != nil {
		return nil, err
	}
	const noFlagsOrArguments = "\x00\x00\x00\x00\x00"
	if err := c.call(workChannel, basicConsume, "\x00\x00"+short(queue)+short("c")+noFlagsOrArguments); err != nil {
		return nil, err
	}
	return &Consumer{conn: c, ackEvery: uint64(ackEvery)}, nil
}

// Next waits for a message. The body is valid until the next call, which also lets it be acknowledged.
func (c *Consumer) Next() ([]byte, error) {
	if c.done = c.delivered; c.done-c.acked >= c.ackEvery {
		c.acknowledge()
	}
	deliver, err := c.conn.await(basicDeliver)
	if err != nil {
		return nil, err
	}
	if len(deliver) == 0 || len(deliver) < 1+int(deliver[0])+8 {
		return nil, errMalformed
	}
	c.delivered = wire.Uint64(deliver[1+int(deliver[0]):])
	header, err := c.conn.readFrame(frameHeader, 12)
	if err != nil {
		return nil, err
	}
	size := wire.Uint64(header[4:])
	if size > maxBodyBytes {
		return nil, errors.New("the queue holds a message of more than 16 MiB")
	}
	for c.body = c.body[:0]; uint64(len(c.body)) < size; {
		part, err := c.conn.readFrame(frameBody, 1)
		if err != nil {
			return nil, err
		}
		c.body = append(c.body, part...)
	}
	return c.body, nil
}

// Finish acknowledges the messages that Next was called after, and ends the connection. The rest stay queued.
func (c *Consumer) Finish() error {
	if c.done > c.acked {
		c.acknowledge()
	}
	if err := c.conn.goodbye(); err != nil {
		return err
	}
	for {
		prefix, err := c.conn.in.Peek(1)
		if err != nil {
			return err
		}
		kind := prefix[0]
		payload, err := c.conn.readFrame(kind, 0)
		if err != nil || kind == frameMethod && len(payload) >= 4 && method(wire.Uint32(payload)) == connectionClose+1 {
			return err
		}
	}
}

func (c *Consumer) acknowledge() {
	const multiple = 1
	c.conn.out = appendMethod(c.conn.out, workChannel, basicAck, append(wire.AppendUint64(nil, c.done), multiple))
	c.acked = c.done
}
