package wire

import (
	"bytes"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

const someKind Kind = 1

func FuzzFrameReader(f *testing.F) {
	plain := EndFrame(append(StartFrame(nil, someKind), strings.Repeat("ferry ", 40)...))
	packed, err := Compress(nil, plain, Quick)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(plain)
	f.Add(packed)
	f.Fuzz(func(t *testing.T, data []byte) {
		reader := NewFrameReader(bytes.NewReader(data))
		whole, found, _ := reader.Open(data, someKind)
		whole = bytes.Clone(whole)
		content, err := reader.Next(someKind)
		if len(content) > maxFrameBytes || found && (err != nil || !bytes.Equal(content, whole)) {
			t.Errorf("read %d bytes from the stream (%v), and %d whole", len(content), err, len(whole))
		}
	})
}

func TestAFrameThatInflatesPastTheLimitIsRefusedInBoundedMemory(t *testing.T) {
	var stream bytes.Buffer // it does not announce its size
	encoder, err := zstd.NewWriter(&stream, zstd.WithWindowSize(1<<18), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		t.Fatal(err)
	}
	_, _ = encoder.Write(make([]byte, maxFrameBytes/2))
	if err := encoder.Close(); err != nil {
		t.Fatal(err)
	}
	frame := EndFrame(append(StartFrame(nil, someKind|kindCompressed), bytes.Repeat(stream.Bytes(), 512)...)) // a gigabyte
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err = NewFrameReader(bytes.NewReader(frame)).Next(someKind)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 16*maxFrameBytes {
		t.Errorf("got %v, after allocating %d bytes", err, allocated)
	}
}
