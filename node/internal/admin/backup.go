package admin

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ferrymq/ferry/node/internal/archive"
)

// Backup writes an archive of the site as it was at one moment, while the node goes on working. It
// holds the store and, unless dataOnly is set, the site's private key, certificate and settings.
func (s *Site) Backup(ctx context.Context, to io.Writer, dataOnly bool) error {
	buffered := bufio.NewWriterSize(to, 64<<10)
	out := archive.NewWriter(buffered, s.Name(), s.Network(), s.Store.WallClock())
	for _, name := range archive.SiteFiles() {
		if dataOnly {
			break
		}
		content, err := os.ReadFile(filepath.Join(s.Dir, name))
		if err == nil {
			err = out.Add(name, int64(len(content)), bytes.NewReader(content))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("back up %s: %w", name, err)
		}
	}
	err := s.Store.Export(ctx, func(name string, size int64, content io.Reader) error {
		return out.Add(archive.DataFolder+"/"+name, size, content)
	})
	if err != nil {
		return fmt.Errorf("back up the store: %w", err)
	}
	return errors.Join(out.Close(), buffered.Flush())
}
