// Package wire reads the packets that MQTT 3.1.1 and 5 clients send, and writes those that a server sends.
//
// Byte slices in a decoded packet point into the input.
package wire

import "encoding/binary"

// Version is a protocol level.
type Version byte

// The versions.
const (
	V311 Version = 4
	V5   Version = 5
)

// Type is the kind of a packet.
type Type byte

// The types.
const (
	TypeConnect Type = iota + 1
	TypeConnack
	TypePublish
	TypePuback
	TypePubrec
	TypePubrel
	TypePubcomp
	TypeSubscribe
	TypeSuback
	TypeUnsubscribe
	TypeUnsuback
	TypePingreq
	TypePingresp
	TypeDisconnect
	TypeAuth
)

// maxVarint is the largest number that a variable byte integer holds.
const maxVarint = 1<<28 - 1

// Packet is a control packet whose body is not yet decoded.
type Packet struct {
	Type  Type
	Flags byte
	Body  []byte
}

// fixedFlags are those that every packet of a type must carry. PUBLISH has its own.
func fixedFlags(t Type) byte {
	if t == TypePubrel || t == TypeSubscribe || t == TypeUnsubscribe {
		return 2
	}
	return 0
}

// ClearDup readies the packet at the start of src for Cut, if it comes from a client of MQTT 3.1.
// Such a client sets DUP when it repeats a PUBREL, SUBSCRIBE or UNSUBSCRIBE, which later versions forbid.
func ClearDup(src []byte) {
	const dup = 8
	if len(src) > 0 && fixedFlags(Type(src[0]>>4)) != 0 {
		src[0] &^= dup
	}
}

// Cut reads the packet at the start of src. Size is its whole length, or 0
// while that is not known. The packet is valid only if size is from 1 to len(src).
func Cut(src []byte, maxBytes int) (packet Packet, size int, err error) {
	if len(src) == 0 {
		return packet, 0, nil
	}
	packet.Type, packet.Flags = Type(src[0]>>4), src[0]&15
	if packet.Type == 0 || packet.Type != TypePublish && packet.Flags != fixedFlags(packet.Type) {
		return packet, 0, Errorf(MalformedPacket, "no packet starts with the byte 0x%02X", src[0])
	}
	length, n := varint(src[1:])
	switch size = 1 + n + length; {
	case n < 0:
		return packet, 0, Errorf(MalformedPacket, "the packet's length is not a valid variable byte integer")
	case n == 0:
		return packet, 0, nil
	case size > maxBytes:
		return packet, 0, Errorf(PacketTooLarge, "the packet has %d bytes, and the limit is %d", size, maxBytes)
	case size <= len(src):
		packet.Body = src[1+n : size : size]
	}
	return packet, size, nil
}

// varint gives a variable byte integer and its length: 0 if it is cut short, and -1 if it is too long.
func varint(src []byte) (value, n int) {
	for i, b := range src[:min(len(src), 4)] {
		if value |= int(b&127) << (7 * i); b < 128 {
			return value, i + 1
		}
	}
	if len(src) >= 4 {
		return 0, -1
	}
	return 0, 0
}

func appendVarint(dst []byte, value int) []byte { return binary.AppendUvarint(dst, uint64(value)) }

// fillLength replaces the one byte kept at dst[at] with the length of what follows it, and of more bytes to come.
func fillLength(dst []byte, at, more int) []byte {
	var room [binary.MaxVarintLen64]byte
	length, end := appendVarint(room[:0], len(dst)-at-1+more), len(dst)
	dst = append(dst, length[1:]...)
	if len(length) > 1 {
		copy(dst[at+len(length):], dst[at+1:end])
	}
	copy(dst[at:], length)
	return dst
}

func appendField[T string | []byte](dst []byte, field T) []byte {
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(field))), field...)
}
