package httpapi

import (
	"net/http"
	"strconv"
)

// WriteDownload sends a publisher's bytes. They come from the console's own origin, so no browser may show or run them.
func WriteDownload(w http.ResponseWriter, body []byte) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("Content-Disposition", "attachment")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = Timed{w}.Write(body) // the caller has gone
}
