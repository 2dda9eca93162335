package scratch

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"
)

func TestBuffersThatGrowSideBySideStayWhole(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	var got, want [3][]byte
	for range 2000 {
		i, part := random.IntN(len(got)), make([]byte, random.IntN(1+random.IntN(9000)))
		_, _ = source.Read(part)
		got[i], want[i] = Append(got[i], part, random.IntN(2)*random.IntN(100_000)), append(want[i], part...)
		if !bytes.Equal(got[i], want[i]) {
			t.Fatalf("buffer %d differs at %d bytes", i, len(want[i]))
		}
		if random.IntN(20) == 0 {
			Put(got[i])
			got[i], want[i] = nil, nil
		}
	}
}

func TestAnAnnouncedSizeTakesNoMemory(t *testing.T) {
	appended := Append(nil, make([]byte, 100), 1<<30)
	read, err := ReadAll(bytes.NewReader(appended), 1<<30)
	if err != nil || len(read) != 100 || max(cap(appended), cap(read)) > 4096 {
		t.Fatalf("100 bytes took %d and %d, and %d were read: %v", cap(appended), cap(read), len(read), err)
	}
}

func TestReadAll(t *testing.T) {
	for _, size := range []int{0, 1, 4096, 70_000, 5 << 20} {
		want := bytes.Repeat([]byte("0123456"), size/7+1)[:size]
		for _, expected := range []int{-1, 0, size / 2, size} {
			got, err := ReadAll(iotest.HalfReader(bytes.NewReader(want)), expected)
			if err != nil || !bytes.Equal(got, want) {
				t.Errorf("expecting %d, read %d of %d bytes: %v", expected, len(got), size, err)
			}
			Put(got)
		}
	}
	if _, err := ReadAll(iotest.ErrReader(io.ErrUnexpectedEOF), 10); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a body that was cut short gave %v", err)
	}
}
