package wire

import (
	"encoding/binary"
	"errors"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire/digits"
)

// Effort is how hard to compress.
type Effort int

// The efforts.
const (
	// Quick manages a few hundred megabytes a second.
	Quick Effort = iota
	// Thorough takes up to three times as long, and saves a further fifth of typical JSON. Only a peer that offers "compact" reads it.
	Thorough
)

// Below minSplitBytes, the tables of three parts cost more than splitting saves.
const minSplitBytes = 4 << 10

// compressor is pooled, because each holds far more memory than an idle link should. Only the
// encoder's stream calls are used: with a concurrency of one, those need no channel or goroutine.
type compressor struct {
	encoder *zstd.Encoder
	parts   digits.Parts
}

var compressors = [...]sync.Pool{
	Quick:    {New: func() any { return newCompressor(zstd.SpeedFastest) }},
	Thorough: {New: func() any { return newCompressor(zstd.SpeedBetterCompression) }},
}

func newCompressor(level zstd.EncoderLevel) *compressor {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true),
		zstd.WithWindowSize(1<<18), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false)) // fixed, valid options
	return &compressor{encoder: encoder}
}

type appender []byte

func (a *appender) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}

func (c *compressor) append(dst, data []byte) ([]byte, error) {
	out := appender(dst)
	c.encoder.ResetContentSize(&out, int64(len(data)))
	_, err := c.encoder.Write(data)
	if err == nil {
		err = c.encoder.Close()
	}
	return out, err
}

// Compress builds the compressed form of a frame in buffer.
func Compress(buffer, frame []byte, effort Effort) (_ []byte, err error) {
	c := compressors[effort].Get().(*compressor)
	defer compressors[effort].Put(c)
	kind, content := Kind(frame[0]), frame[headerBytes:]
	// Splitting at worst doubles a text, which must stay within a frame's limit.
	if effort == Quick || kind != KindBatch || len(content) < minSplitBytes || len(content) > maxFrameBytes/2 || !digits.IsText(content) {
		buffer, err = c.append(StartFrame(buffer, kind|kindCompressed), content)
		return EndFrame(buffer), err
	}
	c.parts.Split(content)
	buffer = StartFrame(buffer, kindSplitBatch)
	for _, part := range c.parts {
		start := len(buffer) + lengthBytes
		if buffer, err = c.append(binary.BigEndian.AppendUint32(buffer, 0), part); err != nil {
			return nil, err
		}
		binary.BigEndian.PutUint32(buffer[start-lengthBytes:], uint32(len(buffer)-start))
	}
	return EndFrame(buffer), nil
}

// decompressor belongs to one reader. Its zero value is ready.
type decompressor struct {
	decoder *zstd.Decoder
	parts   digits.Parts
}

func (d *decompressor) append(dst, data []byte) (_ []byte, err error) {
	if d.decoder == nil {
		d.decoder, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxMemory(maxFrameBytes))
		if err != nil {
			return nil, err
		}
	}
	return d.decoder.DecodeAll(data, dst)
}

func (d *decompressor) appendJoined(dst, content []byte) (_ []byte, err error) {
	for i := range d.parts {
		if len(content) < lengthBytes || int64(binary.BigEndian.Uint32(content)) > int64(len(content)-lengthBytes) {
			return nil, errors.New("a part is cut short")
		}
		end := lengthBytes + int(binary.BigEndian.Uint32(content))
		if d.parts[i], err = d.append(d.parts[i][:0], content[lengthBytes:end]); err != nil {
			return nil, err
		}
		content = content[end:]
	}
	return d.parts.Join(dst, maxFrameBytes)
}
