package api

import (
	"errors"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/node/internal/httpapi"
)

// backupWriteTimeout is how long the receiver of a backup may read nothing. The store frees no space meanwhile.
const backupWriteTimeout = time.Minute

func (h handlers) getBackup(w http.ResponseWriter, r *http.Request) {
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
	out := &backupWriter{w: w}
	// The server's limit on reading a request would also end a long answer.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	if err := h.Backup(r.Context(), out, dataOnly); err == nil {
		h.Log.Logger().Info("gave out a backup", "user", httpapi.Caller(r).User, "with_key", !dataOnly)
	} else if h.Log.Logger().Warn("a backup has failed", "error", err); out.begun {
		panic(http.ErrAbortHandler) // so that no client mistakes it for a complete backup
	} else {
		httpapi.WriteError(w, httpapi.Refuse(http.StatusServiceUnavailable, "%v", err))
	}
}

type backupWriter struct {
	w     http.ResponseWriter
	begun bool
}

func (p *backupWriter) Write(data []byte) (int, error) {
	p.begun = true
	_ = http.NewResponseController(p.w).SetWriteDeadline(time.Now().Add(backupWriteTimeout))
	return p.w.Write(data)
}
