package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// Kind says what a frame holds, and in which version of its format. A reader skips kinds that it does not know.
type Kind byte

// The kinds of frame.
const (
	KindBatch      Kind = 1
	KindReceipts   Kind = 2
	KindStripes    Kind = 3
	KindOverrides  Kind = 4
	KindProbe      Kind = 5
	KindHop        Kind = 6
	kindSplitBatch Kind = 7    // a batch in three parts, each a 32-bit length and a zstd frame
	kindCompressed Kind = 0x80 // added to any: the content is one zstd frame
)

// A frame is its kind, a big-endian 32-bit length, and the content. A predicted one has a shorter header.
const (
	lengthBytes   = 4
	headerBytes   = 1 + lengthBytes
	maxFrameBytes = 4 << 20 // before and after decompression
)

// StartFrame resets buffer to an unfinished frame, to which the content is then appended.
func StartFrame(buffer []byte, kind Kind) []byte { return append(buffer[:0], byte(kind), 0, 0, 0, 0) }

// EndFrame fills in the length.
func EndFrame(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame[1:], uint32(len(frame)-headerBytes))
	return frame
}

// AppendFrame appends a whole frame.
func AppendFrame(frames []byte, kind Kind, content []byte) []byte {
	return append(binary.BigEndian.AppendUint32(append(frames, byte(kind)), uint32(len(content))), content...)
}

// FrameReader reads the frames of one stream.
type FrameReader struct {
	source       io.Reader
	content      []byte
	plain        []byte
	decompressor decompressor
	histories    histories
	predicted    bool
}

// WasPredicted reports whether the last frame was, which shows that its sender has only a trickle to send.
func (f *FrameReader) WasPredicted() bool { return f.predicted }

// NewFrameReader reads from source.
func NewFrameReader(source io.Reader) *FrameReader { return &FrameReader{source: source} }

// Next returns the content of the next frame of a kind. It is valid until the next call.
func (f *FrameReader) Next(wanted Kind) ([]byte, error) {
	_, content, err := f.NextOf(wanted)
	return content, err
}

// NextOf is Next for a frame of any of some kinds.
func (f *FrameReader) NextOf(wanted ...Kind) (Kind, []byte, error) {
	for {
		first, length, err := readHeader(f.source)
		if err != nil {
			return 0, nil, err
		}
		f.content = slices.Grow(f.content[:0], length)[:length]
		if _, err := io.ReadFull(f.source, f.content); err != nil {
			return 0, nil, err
		}
		if kind := kindOf(first); slices.Contains(wanted, kind) {
			content, err := f.unpack(first, f.content)
			return kind, content, err
		}
	}
}

// Open returns the content of a frame that came whole and not from the source, if it is of the wanted kind.
func (f *FrameReader) Open(frame []byte, wanted Kind) (content []byte, found bool, err error) {
	rest := bytes.NewReader(frame)
	first, length, err := readHeader(rest)
	if err != nil || length != rest.Len() {
		return nil, false, fmt.Errorf("a frame of %d bytes gives another length, or passes the limit of %d", len(frame), maxFrameBytes)
	}
	if kindOf(first) != wanted {
		return nil, false, nil
	}
	content, err = f.unpack(first, frame[len(frame)-length:])
	return content, err == nil, err
}

func readHeader(source io.Reader) (first byte, length int, err error) {
	var header [headerBytes]byte
	var size uint64
	_, err = io.ReadFull(source, header[:2])
	if first = header[0]; first&predictedFlag == predictedFlag {
		end := 2
		for ; err == nil && end < headerBytes && header[end-1] >= 0x80; end++ {
			_, err = io.ReadFull(source, header[end:end+1])
		}
		var used int
		if size, used = binary.Uvarint(header[1:end]); used <= 0 && err == nil {
			err = errMalformedPrediction
		}
	} else if err == nil {
		_, err = io.ReadFull(source, header[2:])
		size = uint64(binary.BigEndian.Uint32(header[1:]))
	}
	if err == nil && size > maxFrameBytes {
		err = fmt.Errorf("a frame of %d bytes passes the limit of %d", size, maxFrameBytes)
	}
	return first, int(size), err
}

// kindOf says what a frame holds, however that is compressed.
func kindOf(first byte) Kind {
	switch {
	case first&^restartFlag == predictedFlag|receiptsSlot:
		return KindReceipts
	case first&predictedFlag == predictedFlag || Kind(first) == kindSplitBatch:
		return KindBatch
	}
	return Kind(first) &^ kindCompressed
}

func (f *FrameReader) unpack(first byte, content []byte) (_ []byte, err error) {
	switch f.predicted = first&predictedFlag == predictedFlag; {
	case f.predicted:
		f.plain, err = f.histories.expand(f.plain[:0], first, content)
	case Kind(first) == kindSplitBatch:
		f.plain, err = f.decompressor.appendJoined(f.plain[:0], content)
	case Kind(first)&kindCompressed != 0:
		f.plain, err = f.decompressor.append(f.plain[:0], content)
	default:
		return content, nil
	}
	if err != nil {
		return nil, fmt.Errorf("decompress a frame: %w", err)
	}
	return f.plain, nil
}
