package wire

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf8"
)

// decoder walks a packet's body. After its first error it gives only zero values.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) fail(reason Reason, format string, args ...any) {
	if d.rest = nil; d.err == nil {
		d.err = Errorf(reason, format, args...)
	}
}

func (d *decoder) take(count int) []byte {
	if count > len(d.rest) {
		d.fail(MalformedPacket, "a field is longer than the packet that holds it")
		return nil
	}
	taken := d.rest[:count:count]
	d.rest = d.rest[count:]
	return taken
}

func (d *decoder) byte() byte {
	if taken := d.take(1); taken != nil {
		return taken[0]
	}
	return 0
}

func (d *decoder) uint16() uint16 {
	if taken := d.take(2); taken != nil {
		return binary.BigEndian.Uint16(taken)
	}
	return 0
}

func (d *decoder) uint32() uint32 { return uint32(d.uint16())<<16 | uint32(d.uint16()) }

func (d *decoder) varint() int {
	value, n := varint(d.rest)
	if n <= 0 {
		d.fail(MalformedPacket, "a variable byte integer is cut short or too long")
		return 0
	}
	d.rest = d.rest[n:]
	return value
}

func (d *decoder) binary() []byte { return d.take(int(d.uint16())) }

func (d *decoder) textBytes() []byte {
	text := d.binary()
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		d.fail(MalformedPacket, "a string is not UTF-8, or holds a null character")
		return nil
	}
	return text
}

func (d *decoder) text() string { return string(d.textBytes()) }

func (d *decoder) packetID() uint16 {
	id := d.uint16()
	if id == 0 {
		d.fail(ProtocolError, "a packet identifier cannot be 0")
	}
	return id
}

func (d *decoder) end() error {
	if len(d.rest) > 0 {
		d.fail(MalformedPacket, "there are bytes after the packet's last field")
	}
	return d.err
}

// ValidText reports whether a packet can carry a string.
func ValidText(text string) bool {
	return len(text) <= 0xFFFF && utf8.ValidString(text) && strings.IndexByte(text, 0) < 0
}
