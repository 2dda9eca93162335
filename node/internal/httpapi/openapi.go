package httpapi

import (
	_ "embed" // for the OpenAPI file
	"io"
	"net/http"

	"github.com/ferrymq/ferry/node/internal/auth"
)

//go:embed openapi.json
var description string

// Description serves the OpenAPI file, which covers every route under /api/v1/.
func Description() Route {
	return NewRoute("GET /api/v1/openapi.json", auth.Public, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, description) // the caller has gone
	})
}
