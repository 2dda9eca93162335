package mux

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
)

// A frame is a kind, a number and a length as varints, and that many bytes. Readers skip kinds that they do not know.
const (
	openFrame     byte = iota + 1 // the number names a stream: odd if the dialler opened it
	dataFrame                     // the same
	creditFrame                   // the same, and the bytes hold a varint: how much more the stream may send
	endFrame                      // the same; it ends both directions
	datagramFrame                 // the number is 0
	pingFrame                     // the number is the sender's clock
	pongFrame                     // the number is that of the latest ping
	closeFrame                    // the number is a code, and the bytes a reason
)

const (
	maxPayloadBytes = 16 << 10
	// batchBytes leaves room for the last frame's header within one TLS record.
	batchBytes = maxPayloadBytes - 32
)

func appendFrame(out []byte, kind byte, number uint64, payload []byte) []byte {
	out = binary.AppendUvarint(append(out, kind), number)
	return append(binary.AppendUvarint(out, uint64(len(payload))), payload...)
}

// readFrame reuses buffer for the payload.
func readFrame(in *bufio.Reader, buffer []byte) (kind byte, number uint64, payload []byte, err error) {
	if kind, err = in.ReadByte(); err != nil {
		return 0, 0, nil, err
	}
	if number, err = binary.ReadUvarint(in); err != nil {
		return 0, 0, nil, err
	}
	size, err := binary.ReadUvarint(in)
	if err != nil {
		return 0, 0, nil, err
	}
	if size > maxPayloadBytes {
		return 0, 0, nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, maxPayloadBytes)
	}
	payload = append(buffer[:0], make([]byte, size)...)
	_, err = io.ReadFull(in, payload)
	return kind, number, payload, err
}
