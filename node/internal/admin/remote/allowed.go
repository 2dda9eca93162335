package remote

import (
	"net/http"

	"github.com/ferrymq/ferry/node/internal/httpapi"
)

// allowed lists, as patterns of http.ServeMux, what a managing site may ask. It leaves out publishing,
// consuming and declaring, which are for clients, and the topology and backups, which hold keys and hashes.
var allowed = []string{
	"GET /api/v1/status",
	"GET /api/v1/subscriptions",
	"GET /api/v1/log-level",
	"PUT /api/v1/log-level",
	"PUT /api/v1/limits",
	"POST /api/v1/trace",
	"POST /api/v1/links/",

	"GET /api/v1/parked",
	"/api/v1/parked/",

	"GET /api/v1/queues/{queue}",
	"GET /api/v1/queues/{queue}/messages",
	"/api/v1/queues/{queue}/messages/{rest...}",
	"POST /api/v1/queues/{queue}/replay",

	"GET /api/queues",
	"GET /api/connections",
	"GET /api/connections/{name}",
	"DELETE /api/connections/{name}",
	"GET /console/data/",
}

// onlyAllowed passes on the requests that the list allows. The mux redirects a path with ".." in it, so none gets round the list.
func onlyAllowed(routes http.Handler) http.Handler {
	mux := http.NewServeMux()
	for _, pattern := range allowed {
		mux.Handle(pattern, routes)
	}
	refuse := func(w http.ResponseWriter, _ *http.Request) {
		httpapi.WriteError(w, httpapi.Refuse(http.StatusForbidden, "this cannot be done from another site"))
	}
	mux.HandleFunc("/", refuse)
	mux.HandleFunc("/api/v1/queues/{queue}/messages", refuse) // or a publish would be redirected to the pattern below it
	return mux
}
