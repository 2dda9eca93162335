package record

import (
	"bytes"
	"testing"
)

func TestAnAbandonedRecordIsNotJoinedToItsSuccessor(t *testing.T) {
	var a Assembler
	fragment := func(offset uint32, data string) (string, bool) {
		whole, ok := a.Add(Chunk{At: At(1, 32), Bytes: 6, Offset: offset, Data: []byte(data)})
		return string(whole.Data), ok
	}
	fragment(0, "ol")
	fragment(2, "d ")
	fragment(0, "new")
	if whole, ok := fragment(3, "est"); !ok || whole != "newest" {
		t.Fatalf("got %q, %v", whole, ok)
	}
	if whole, ok := fragment(3, "end"); ok {
		t.Fatalf("an end without its start gave %q", whole)
	}
}

func FuzzChunk(f *testing.F) {
	f.Add(append(Chunk{Previous: At(1, 99), At: At(2, 32), Bytes: 30}.AppendHeader(nil), make([]byte, 30)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := ReadChunk(data)
		if err != nil {
			return
		}
		if !bytes.Equal(append(c.AppendHeader(nil), c.Data...), data) {
			t.Fatalf("%+v is encoded otherwise", c)
		}
		if size, _, ok := Salt(1).VerifyUnstamped(c.Data, c.At); ok && size > len(c.Data) {
			t.Fatalf("a record of %d bytes was found in %d", size, len(c.Data))
		}
	})
}
