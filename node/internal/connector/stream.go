package connector

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/topology"
)

const offsetHeader = "x-stream-offset"

// A value under positionPrefix, in its first format, is a position: two landmarks, each as an offset of 8 bytes and a checksum of 4.
const (
	positionPrefix = "outside/position/1/"
	landmarkBytes  = 12
)

// positionKey leaves out the broker's address, so that a broker which moves is not read again.
func positionKey(end topology.OutsideEnd) string {
	return positionPrefix + string(message.AppendNames(nil, end.Staging, end.Broker.Vhost, end.Queue))
}

// landmark recognises one message of a stream.
type landmark struct {
	offset   int64
	checksum uint32
}

func landmarkOf(properties *props.Properties, body []byte) (mark landmark, ok bool) {
	value, _ := properties.Headers.Get(offsetHeader)
	if mark.offset, ok = props.Integer(value); ok {
		// Headers are left out, since a broker may write them differently after an upgrade.
		names := message.AppendNames(nil, properties.MessageID, properties.CorrelationID)
		mark.checksum = crc32.Update(crc32.ChecksumIEEE(binary.AppendVarint(names, properties.Timestamp.Unix())), crc32.IEEETable, body)
	}
	return mark, ok
}

// position is how far an outside stream has been read. An offset alone would not do: a stream that is
// deleted and made again counts from 0, and its messages below the old offset would be skipped.
type position struct {
	known        bool
	oldest, last landmark // the oldest message that the stream was seen to hold, and the last one stored here
}

func decodePosition(value []byte) position {
	if len(value) < 2*landmarkBytes {
		return position{}
	}
	read := func(from []byte) landmark {
		return landmark{int64(binary.BigEndian.Uint64(from)), binary.BigEndian.Uint32(from[8:])}
	}
	return position{known: true, oldest: read(value), last: read(value[landmarkBytes:])}
}

func (p position) encode() (value []byte) {
	for _, mark := range []landmark{p.oldest, p.last} {
		value = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(value, uint64(mark.offset)), mark.checksum)
	}
	return value
}

// verdict is what to do with a stream's delivery.
type verdict int

const (
	take verdict = iota
	skip         // it is the last one that was stored
	seek         // subscribe again, where the cursor now starts
)

// cursor follows a stream over one connection. It looks at the stream's oldest message, and then
// resumes at the last one stored. If either is not what it was, this is a new stream, to be read from its start.
type cursor struct {
	position
	sawOldest bool
	midway    bool // the present subscription has had its first delivery
	warn      func(message string, details ...any)
}

// peeking reports whether the next subscription is only for a look at the oldest message.
func (c *cursor) peeking() bool { return c.known && !c.sawOldest }

// start begins a subscription, and returns its x-stream-offset.
func (c *cursor) start() any {
	if c.midway = false; c.known && c.sawOldest {
		return c.last.offset
	}
	return "first"
}

func (c *cursor) judge(mark landmark) verdict {
	midway := c.midway
	c.midway = true
	switch {
	case midway:
		return take
	case !c.known:
		c.oldest, c.sawOldest = mark, true
		return take
	case !c.sawOldest && (mark == c.oldest || mark.offset > c.oldest.offset):
		c.oldest, c.sawOldest = mark, true
		return seek
	case c.sawOldest && mark == c.last:
		return skip
	case c.sawOldest && mark.offset > c.last.offset:
		if missed := mark.offset - c.last.offset - 1; missed > 0 {
			c.warn("an outside stream's retention removed messages before the shovel could read them", "messages", missed)
		}
		return take
	}
	c.warn("an outside stream has been replaced, and is read from its start")
	c.position = position{}
	return seek
}

func (c *cursor) stored(mark landmark) { c.known, c.last = true, mark }
