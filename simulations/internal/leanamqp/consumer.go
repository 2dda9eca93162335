package leanamqp

import "net"

// Consumer reads one queue and acknowledges many messages at a time. One goroutine may use it.
type Consumer struct {
	conn      *conn
	ackEvery  uint64
	delivered uint64 // the tag of the last message returned
	acked     uint64
	body      []byte
}

// NewConsumer subscribes to a queue, and acknowledges after every ackEvery
// messages, which must not exceed prefetch. Closing the socket ends it.
func NewConsumer(socket net.Conn, queue string, prefetch, ackEvery uint16) (*Consumer, error) {
	c, err := open(socket)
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

// Next waits for a message. The body is valid until the next call.
func (c *Consumer) Next() ([]byte, error) {
	if c.delivered-c.acked >= c.ackEvery {
		const multiple = 1
		c.conn.out = appendMethod(c.conn.out, workChannel, basicAck, append(wire.AppendUint64(nil, c.delivered), multiple))
		c.acked = c.delivered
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
	c.body = c.body[:0]
	for size := wire.Uint64(header[4:]); uint64(len(c.body)) < size; {
		part, err := c.conn.readFrame(frameBody, 1)
		if err != nil {
			return nil, err
		}
		c.body = append(c.body, part...)
	}
	return c.body, nil
}
