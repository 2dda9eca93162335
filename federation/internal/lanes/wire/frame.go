package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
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
	kindCompressed Kind = 0x80 // added to any: the content is one zstd frame
)

// A frame is its kind, a big-endian 32-bit length, and the content.
const (
	headerBytes   = 5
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

// Encoders are pooled, because each holds far more memory than an idle link should. Only
// their stream calls are used: with a concurrency of one, those need no channel or goroutine.
var encoders = sync.Pool{New: func() any {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(1<<18), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false)) // fixed, valid options
	return encoder
}}

type appender []byte

func (a *appender) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}

// Compress builds the compressed form of a frame in buffer.
func Compress(buffer, frame []byte) ([]byte, error) {
	out := appender(StartFrame(buffer, Kind(frame[0])|kindCompressed))
	encoder := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(encoder)
	encoder.ResetContentSize(&out, int64(len(frame)-headerBytes))
	_, err := encoder.Write(frame[headerBytes:])
	if err == nil {
		err = encoder.Close()
	}
	return EndFrame(out), err
}

// FrameReader reads the frames of one stream.
type FrameReader struct {
	source  io.Reader
	content []byte
	plain   []byte
	decoder *zstd.Decoder
}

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
		var header [headerBytes]byte
		if _, err := io.ReadFull(f.source, header[:]); err != nil {
			return 0, nil, err
		}
		length := binary.BigEndian.Uint32(header[1:])
		if length > maxFrameBytes {
			return 0, nil, fmt.Errorf("a frame of %d bytes passes the limit of %d", length, maxFrameBytes)
		}
		f.content = slices.Grow(f.content[:0], int(length))[:length]
		if _, err := io.ReadFull(f.source, f.content); err != nil {
			return 0, nil, err
		}
		if kind := Kind(header[0]) &^ kindCompressed; slices.Contains(wanted, kind) {
			content, err := f.unpack(Kind(header[0]), f.content)
			return kind, content, err
		}
	}
}

// Open returns the content of a frame that came whole and not from the source, if it is of the wanted kind.
func (f *FrameReader) Open(frame []byte, wanted Kind) (content []byte, found bool, err error) {
	size := len(frame) - headerBytes
	if size < 0 || size > maxFrameBytes || binary.BigEndian.Uint32(frame[1:]) != uint32(size) {
		return nil, false, fmt.Errorf("a frame of %d bytes gives another length, or passes the limit of %d", len(frame), maxFrameBytes)
	}
	if Kind(frame[0])&^kindCompressed != wanted {
		return nil, false, nil
	}
	content, err = f.unpack(Kind(frame[0]), frame[headerBytes:])
	return content, err == nil, err
}

func (f *FrameReader) unpack(kind Kind, content []byte) (_ []byte, err error) {
	if kind&kindCompressed == 0 {
		return content, nil
	}
	if f.decoder == nil {
		f.decoder, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxMemory(maxFrameBytes))
	}
	if err == nil {
		f.plain, err = f.decoder.DecodeAll(content, f.plain[:0])
	}
	if err != nil {
		return nil, fmt.Errorf("decompress a frame: %w", err)
	}
	return f.plain, nil
}
