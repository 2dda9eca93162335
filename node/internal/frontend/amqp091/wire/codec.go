package wire

import (
	"errors"
	"math"

	"github.com/ferrymq/ferry/node/internal/props"
)

// codec moves a method's arguments to or from bytes, so that each method lists
// its fields once for both directions. After an error it decodes only zeros.
type codec struct {
	// data is the unread input when decoding, and the output otherwise.
	data     []byte
	decoding bool
	err      error
}

var errTruncated = errors.New("the frame ends before the last argument")

func (c *codec) take(size int) []byte {
	if c.err == nil && size > len(c.data) {
		c.err = errTruncated
	}
	if c.err != nil {
		return nil
	}
	taken := c.data[:size:size]
	c.data = c.data[size:]
	return taken
}

// fixed decodes a big-endian number of size bytes.
func (c *codec) fixed(size int) (value uint64) {
	for _, b := range c.take(size) {
		value = value<<8 | uint64(b)
	}
	return value
}

func (c *codec) finish(id ID) error {
	if c.err == nil && len(c.data) > 0 {
		c.err = errors.New("there are bytes after the last argument")
	}
	if c.err != nil {
		return Errorf(FrameError, "cannot decode %v: %v", id, c.err)
	}
	return nil
}

func number[T ~uint8 | ~uint16 | ~uint32 | ~uint64](c *codec, value *T, size int) {
	if c.decoding {
		*value = T(c.fixed(size))
		return
	}
	for shift := 8 * (size - 1); shift >= 0; shift -= 8 {
		c.data = append(c.data, byte(uint64(*value)>>shift))
	}
}

func (c *codec) short(text *string) {
	if c.decoding {
		*text = string(c.take(int(c.fixed(1))))
		return
	}
	c.data = props.AppendShortString(c.data, *text)
}

func (c *codec) long(text *string) {
	length := uint32(len(*text))
	number(c, &length, 4)
	if c.decoding {
		*text = string(c.take(int(min(length, math.MaxInt32))))
		return
	}
	c.data = append(c.data, *text...)
}

func (c *codec) table(table *props.Table) {
	switch {
	case !c.decoding:
		c.data = props.AppendTable(c.data, *table)
	case c.err == nil:
		*table, c.data, c.err = props.ReadTable(c.data)
	}
}

// bits moves up to eight flags that share one byte.
func (c *codec) bits(flags ...*bool) {
	var packed uint8
	for i, flag := range flags {
		if *flag {
			packed |= 1 << i
		}
	}
	number(c, &packed, 1)
	for i, flag := range flags {
		if c.decoding {
			*flag = packed&(1<<i) != 0
		}
	}
}

// ticket skips the reserved number that starts many methods.
func (c *codec) ticket() { number(c, new(uint16), 2) }
