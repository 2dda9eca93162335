package node

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/archive"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

const (
	dataFolder = "data"
	// backupPatience is how long a backup's reader may take nothing. The store frees no space meanwhile.
	backupPatience = time.Minute
)

// Backup writes an archive of the site as it was at one moment, while the node goes on working. It
// holds the store and, unless dataOnly is set, the site's private key, certificate and settings.
func (n *Node) Backup(ctx context.Context, to io.Writer, dataOnly bool) error {
	site, network := "standalone", ""
	if n.member != nil {
		site, network = n.member.Site(), n.member.Current().Topology.Network()
	}
	buffered := bufio.NewWriterSize(to, 64<<10)
	out := archive.NewWriter(buffered, site, network, n.store.WallClock())
	for _, name := range archive.SiteFiles() {
		if dataOnly {
			break
		}
		content, err := os.ReadFile(filepath.Join(n.config.Dir, name))
		if err == nil {
			err = out.Add(name, int64(len(content)), bytes.NewReader(content))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("back up %s: %w", name, err)
		}
	}
	err := n.store.Export(ctx, func(name string, size int64, content io.Reader) error {
		return out.Add(dataFolder+"/"+name, size, content)
	})
	if err != nil {
		return fmt.Errorf("back up the store: %w", err)
	}
	return errors.Join(out.Close(), buffered.Flush())
}

func (n *Node) backupRoutes() []httpapi.Route {
	return []httpapi.Route{httpapi.NewRoute("GET /api/v1/backup", auth.Admin, httpapi.Deliberate(n.getBackup))}
}

func (n *Node) getBackup(w http.ResponseWriter, r *http.Request) {
	dataOnly, err := false, error(nil)
	if query := r.URL.Query(); query.Has("data_only") {
		if dataOnly, err = strconv.ParseBool(query.Get("data_only")); err != nil {
			httpapi.WriteError(w, errors.New("data_only is true or false"))
			return
		}
	}
	if peer, _ := netip.ParseAddrPort(r.RemoteAddr); !dataOnly && r.TLS == nil && !peer.Addr().IsLoopback() {
		httpapi.WriteError(w, httpapi.Refuse(http.StatusForbidden, "the site's key leaves this machine only over TLS; use https, or ask for the data only"))
		return
	}
	w.Header().Set("Content-Type", "application/x-tar")
	w.Header().Set("Content-Disposition", `attachment; filename="ferry-backup.tar"`)
	w.Header().Set("Cache-Control", "no-store")
	out := &patientWriter{w: w}
	// The server's limit on reading a request would also end a long answer.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	if err := n.Backup(r.Context(), out, dataOnly); err == nil {
		n.config.Logger.Info("gave out a backup", "user", httpapi.Caller(r).User, "with_key", !dataOnly)
	} else if n.config.Logger.Warn("a backup has failed", "error", err); out.begun {
		panic(http.ErrAbortHandler) // so that no client takes it for whole
	} else {
		httpapi.WriteError(w, httpapi.Refuse(http.StatusServiceUnavailable, "%v", err))
	}
}

type patientWriter struct {
	w     http.ResponseWriter
	begun bool
}

func (p *patientWriter) Write(data []byte) (int, error) {
	p.begun = true
	_ = http.NewResponseController(p.w).SetWriteDeadline(time.Now().Add(backupPatience))
	return p.w.Write(data)
}
