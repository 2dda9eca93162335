package httpapi

import (
	"net/http"
	"net/url"
	"strings"
)

// Deliberate is for a GET that has effects, such as consuming. Any web page can have a browser send
// a GET with no Origin, as a link or an image, so a browser must show that no other page is behind it.
func Deliberate(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !deliberate(r) {
			WriteError(w, Refuse(http.StatusForbidden, "a web page of another origin may have caused this request; send a bearer token, or the header X-Requested-With"))
			return
		}
		handler(w, r)
	}
}

func deliberate(r *http.Request) bool {
	// A page of another origin cannot add these headers unasked.
	if hasBearer(r) || r.Header.Get("X-Requested-With") != "" {
		return true
	}
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site == "same-origin" || site == "none"
	}
	// Browsers send no Sec-Fetch-Site over plain HTTP, except to loopback, and a page can withhold its Referer.
	for _, header := range []string{"Origin", "Referer"} {
		if page := r.Header.Get(header); page != "" {
			address, err := url.Parse(page)
			return err == nil && strings.EqualFold(address.Host, r.Host)
		}
	}
	return !strings.HasPrefix(r.UserAgent(), "Mozilla/")
}
