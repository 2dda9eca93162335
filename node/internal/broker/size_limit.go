package broker

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/message"
)

// packetOverhead is about what a protocol adds to a message's key, properties and body.
const packetOverhead = 64

// suits reports whether a consumer with a size limit should be offered a message. One that may be too large
// is left to the consumers that take the most, whose front end knows for sure.
func (c *consumer) suits(m *message.Message) bool {
	limit := c.spec.MaxBytes
	return packetOverhead+len(m.Key)+len(m.Path)+len(m.Properties)+len(m.Body) <= limit ||
		!slices.ContainsFunc(c.queue.consumers, func(other *consumer) bool { return other.spec.MaxBytes == 0 || other.spec.MaxBytes > limit })
}
