package connector

import (
	"net/http"
	"testing"
	"time"

	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/endpoint"
)

func TestRetryAfterInEveryForm(t *testing.T) {
	now := time.Date(1994, 11, 6, 8, 49, 0, 0, time.UTC)
	for _, c := range []struct {
		text, date string
		want       time.Duration // negative if there is none
	}{
		{"120", "", 2 * time.Minute}, {"0", "", 0}, {"99999999999999999999999", "", maxRetryAfter},
		{"Sun, 06 Nov 1994 08:49:37 GMT", "", 37 * time.Second}, {"Sunday, 06-Nov-94 08:49:37 GMT", "", 37 * time.Second}, {"Sun Nov  6 08:49:37 1994", "", 37 * time.Second},
		{"Sun, 06 Nov 1994 07:00:05 GMT", "Sun, 06 Nov 1994 07:00:00 GMT", 5 * time.Second}, {"Sun, 06 Nov 1994 07:00:05 GMT", "", 0},
		{"", "", -1}, {"-1", "", -1}, {"1.5", "", -1}, {"soon", "", -1},
	} {
		got, ok := retryAfter(http.Header{"Retry-After": {c.text}, "Date": {c.date}}, now)
		if ok != (c.want >= 0) || ok && got != c.want {
			t.Errorf("%q: got %v, %v", c.text, got, ok)
		}
	}
}

func FuzzRetryAfter(f *testing.F) {
	f.Add("4294967296", "Sun, 06 Nov 1994 07:00:00 GMT")
	f.Fuzz(func(t *testing.T, text, date string) {
		if got, _ := retryAfter(http.Header{"Retry-After": {text}, "Date": {date}}, time.Unix(0, 0)); got < 0 || got > maxRetryAfter {
			t.Errorf("got %v", got)
		}
	})
}

func TestAKeyStaysInItsPlaceInTheURL(t *testing.T) {
	w := webhook{Webhook: &endpoint.Webhook{Path: "/in/{key}", Query: "k={key}"}, end: &topology.OutsideEnd{Broker: endpoint.Broker{Address: "h:443", TLS: true}}}
	for key, want := range map[string]string{
		"a.b": "https://h/in/a.b?k=a.b", "../x?y=1&z #\r\n": "https://h/in/..%2Fx%3Fy%3D1%26z%20%23%0D%0A?k=..%2Fx%3Fy%3D1%26z%20%23%0D%0A", "..": "", ".": "", "": "",
	} {
		if got, err := w.urlFor(key); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v", key, got, err)
		}
	}
}

func TestSigningKeysMustBeLongEnough(t *testing.T) {
	for _, text := range []string{" ", "whsec_c2hvcnQ=", "not base64, though it is long enough for a key"} {
		if _, err := parseSigningKeys(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
