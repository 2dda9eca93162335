// Package predict compresses a series of small records by predicting each from those before it. A general compressor
// spends some thirty bytes on its tables in each record that it flushes; here both ends learn them, and none is sent.
//
// It is an adaptive binary arithmetic coder with context mixing. One function describes each step for both directions,
// so the two ends cannot differ, and all arithmetic is in integers, so neither can two processors. Every constant is part
// of the link's format. It manages a few megabytes a second, and so suits only a trickle.
package predict

import "math"

// A probability is that of a 1, in 4096ths.
const (
	probabilityBits = 12
	certain         = 1 << probabilityBits
)

// Coder writes or reads one frame. When it reads, the values that are passed to a model are ignored.
type Coder struct {
	reading   bool
	low, high uint32
	value     uint32 // the four bytes that a reader is looking at
	data      []byte // what has been written, or what is left to read
}

// NewWriter appends to dst.
func NewWriter(dst []byte) *Coder { return &Coder{high: math.MaxUint32, data: dst} }

// NewReader reads what a writer made. Any other bytes give nonsense, but never a failure.
func NewReader(data []byte) *Coder {
	c := &Coder{reading: true, high: math.MaxUint32, data: data}
	for range 4 {
		c.shiftIn()
	}
	return c
}

// Finish returns all that a writer has made. One byte is enough to end it, because a reader supplies zeros.
func (c *Coder) Finish() []byte { return append(c.data, byte(c.low>>24)+1) }

func (c *Coder) shiftIn() {
	if c.value <<= 8; len(c.data) > 0 {
		c.value, c.data = c.value|uint32(c.data[0]), c.data[1:]
	}
}

// bit codes one decision, whose probability is above 0 and below certain.
func (c *Coder) bit(set bool, probability int32) bool {
	middle := c.low + uint32(uint64(c.high-c.low)*uint64(probability)>>probabilityBits)
	if c.reading {
		set = c.value <= middle
	}
	if set {
		c.high = middle
	} else {
		c.low = middle + 1
	}
	for (c.low^c.high)>>24 == 0 {
		if c.reading {
			c.shiftIn()
		} else {
			c.data = append(c.data, byte(c.low>>24))
		}
		c.low, c.high = c.low<<8, c.high<<8|0xff
	}
	return set
}
