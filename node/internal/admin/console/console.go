// Package console serves the web console. Its files are embedded as they are written, with no build step.
package console

import (
	"embed"
	"io/fs"
	"net/http"
	"path"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

//go:embed static
var files embed.FS

// policy lets the page load only its own files. Trusted Types, with no policy allowed, make every way from a string to markup throw.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes does not rely on the machine's own table, which on Windows may call a script plain text.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml",
}

// fileRoutes serves the page and its files. They are public, because they hold no data, and the page must load in order to log in.
func fileRoutes() []httpapi.Route {
	return []httpapi.Route{
		httpapi.NewRoute("GET /{$}", auth.Public, func(w http.ResponseWriter, r *http.Request) { serve(w, r, "index.html") }),
		httpapi.NewRoute("GET /console/{file...}", auth.Public, func(w http.ResponseWriter, r *http.Request) { serve(w, r, r.PathValue("file")) }),
	}
}

func serve(w http.ResponseWriter, r *http.Request, name string) {
	content, err := fs.ReadFile(files, "static/"+name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	header.Set("Content-Type", contentTypes[path.Ext(name)])
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-cache") // so that an upgrade never mixes two releases' scripts
	_, _ = w.Write(content)                 // the caller has gone
}
