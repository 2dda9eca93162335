package federation

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
)

type sink struct{ io.Reader }

func (sink) Write(data []byte) (int, error) { return len(data), nil }
func (sink) Path() stripe.Path              { return stripe.Path{} }

// The node's tests make these recordings, and play all the rest of them. The
// shop's note fits only a sender that has sent the chunks which the hub had.
func TestRecordedNotesOnStripingAreUnderstood(t *testing.T) {
	paths, _ := filepath.Glob("testdata/links/*.zip")
	if len(paths) == 0 {
		t.Fatal("no recording is kept")
	}
	for _, path := range paths {
		archive, err := zip.OpenReader(path)
		if err != nil {
			t.Fatal(err)
		}
		chunks, noChunks := fs.ReadFile(archive, "hub.data")
		answers, noAnswers := fs.ReadFile(archive, "shop.receipts")
		note, noNote := wire.NewFrameReader(bytes.NewReader(answers)).Next(wire.KindStripes)
		if err := errors.Join(noChunks, noAnswers, noNote, archive.Close()); err != nil {
			t.Fatal(err)
		}
		for _, sent := range [][]byte{nil, chunks} {
			sender := stripe.New(t.Context(), stripe.Config{First: sink{}, Settings: func() (int, bool) { return 1, false }, NoteDue: func() {}, Fail: func(error) {}})
			for rest := sent; len(rest) > 0; {
				end := 8 + binary.BigEndian.Uint32(rest)&0xffffff
				if err := sender.Send(int(rest[0]&0x7f), rest[8:end]); err != nil {
					t.Fatal(err)
				}
				rest = rest[end:]
			}
			if err := sender.Hear(note); (err == nil) != (sent != nil) {
				t.Errorf("%s: after %d bytes of chunks, the note gave %v", path, len(sent), err)
			}
		}
	}
}
