package amqp091

import (
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
)

// confirms answers one channel's publishes with as few frames as it can.
//
// A nack may overtake the acks of publishes that wait for the disk. No ack then
// spans it, because some clients would report the refused publish as acked.
type confirms struct {
	inBroker *broker.Channel
	answered uint64   // every publish up to this one
	refused  []tagRun // nacked beyond answered, in rising order
}

type tagRun struct{ first, last uint64 }

func (c *confirms) appendNack(dst []byte, tag uint64) []byte {
	switch end := len(c.refused) - 1; {
	case tag == c.answered+1:
		c.answered = tag
	case end >= 0 && c.refused[end].last+1 == tag:
		c.refused[end].last = tag
	default:
		c.refused = append(c.refused, tagRun{tag, tag})
	}
	return wire.AppendMethod(dst, uint16(c.inBroker.ID), &wire.BasicNack{Tag: tag})
}

// appendAcks acks every publish up to through that has no answer yet.
func (c *confirms) appendAcks(dst []byte, through uint64) []byte {
	for len(c.refused) > 0 && c.refused[0].first <= through+1 {
		dst = c.appendAck(dst, c.refused[0].first-1)
		c.answered, c.refused = c.refused[0].last, c.refused[1:]
	}
	return c.appendAck(dst, through)
}

func (c *confirms) appendAck(dst []byte, through uint64) []byte {
	if through <= c.answered {
		return dst
	}
	ack := &wire.BasicAck{Tag: through, Multiple: through > c.answered+1}
	c.answered = through
	return wire.AppendMethod(dst, uint16(c.inBroker.ID), ack)
}
