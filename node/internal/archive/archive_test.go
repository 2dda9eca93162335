package archive

import (
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func FuzzRead(f *testing.F) {
	for _, name := range []string{"data/0000000001.log", "site.key", "../site.key", "/data/0000000001.log", `data\..\x`} {
		var out bytes.Buffer
		w := NewWriter(&out, "edge", "test", time.Now())
		if err := w.Add(name, 5, strings.NewReader("hello")); err != nil || w.Close() != nil {
			f.Fatal("cannot write", name, err)
		}
		f.Add(out.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		taken := 0
		m, err := Read(bytes.NewReader(data), func(name string, content io.Reader) error {
			if taken++; !filepath.IsLocal(name) || strings.Contains(name, "..") {
				t.Fatalf("the name %q got through", name)
			}
			_, err := io.CopyN(io.Discard, content, 1<<20)
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		})
		if err == nil && len(m.SHA256) != taken {
			t.Errorf("%d files passed for %v", taken, m.SHA256)
		}
	})
}
