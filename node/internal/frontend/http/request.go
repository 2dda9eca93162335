package http

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/arguments"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// maxSmallBodyBytes bounds every request that carries no message.
const maxSmallBodyBytes = 1 << 20

// request reads parameters, and keeps the first mistake in them for check.
type request struct {
	*http.Request
	client *broker.Client
	vhost  string // of the client
	query  url.Values
	asked  []string
	err    error
}

func newRequest(plain *http.Request) *request {
	r := &request{Request: plain}
	var err error
	r.query, err = url.ParseQuery(plain.URL.RawQuery)
	r.fail("the query", err)
	for _, name := range []string{"queue", "exchange", "name"} {
		r.fail("the path", translate.CheckName("the "+name, plain.PathValue(name)))
	}
	return r
}

func (r *request) fail(what string, err error) {
	if r.err == nil && err != nil {
		r.err = fmt.Errorf("%s: %w", what, err)
	}
}

// check follows the reading of all parameters. One that nobody asked for is a mistake.
func (r *request) check() error {
	for _, name := range slices.Sorted(maps.Keys(r.query)) {
		if r.err == nil && !slices.Contains(r.asked, name) {
			return fmt.Errorf("unknown parameter %s; %s", tomlfile.Quote(name), tomlfile.Suggest(name, r.asked))
		}
	}
	return r.err
}

func (r *request) all(name string) []string {
	r.asked = append(r.asked, name)
	return r.query[name]
}

func (r *request) lookUp(name string) (string, bool) {
	values := r.all(name)
	if len(values) > 1 {
		r.fail(name, fmt.Errorf("it is given %d times", len(values)))
	}
	if len(values) == 0 {
		return "", false
	}
	return values[0], true
}

func (r *request) text(name string) string {
	value, _ := r.lookUp(name)
	return value
}

// parameter reads one with a parser, or gives the fallback.
func parameter[T any](r *request, name string, fallback T, parse func(string) (T, error)) T {
	text, given := r.lookUp(name)
	if !given {
		return fallback
	}
	value, err := parse(text)
	r.fail(name, err)
	return value
}

func (r *request) flag(name string, fallback bool) bool {
	return parameter(r, name, fallback, translate.Boolean)
}

func (r *request) count(name string, fallback, most int64) int {
	return int(parameter(r, name, fallback, func(text string) (int64, error) { return translate.Whole(text, 1, most) }))
}

func (r *request) duration(name string, fallback, least, most time.Duration) time.Duration {
	return parameter(r, name, fallback, func(text string) (time.Duration, error) {
		span, err := time.ParseDuration(text)
		if err != nil || span < least || span > most {
			return 0, fmt.Errorf(`expected a time with its unit, such as "20s", from %v to %v; got %.40q`, least, most, text)
		}
		return span, nil
	})
}

func (r *request) selector() *match.Selector {
	return parameter(r, "selector", nil, arguments.TextSelector)
}

// pattern catches the commonest slip: a URL ends at a bare #.
func (r *request) pattern(name string) string {
	return parameter(r, name, "", func(text string) (string, error) {
		if text == "" || strings.HasSuffix(text, ".") {
			return "", fmt.Errorf("%s looks cut short; in a URL, write # as %%23", strconv.Quote(text))
		}
		return text, translate.CheckName("it", text)
	})
}

// readSmall reads a JSON object, unless the body is empty.
func (r *request) readSmall(into any) error {
	if err := r.check(); err != nil || r.ContentLength == 0 {
		return err
	}
	r.Body = http.MaxBytesReader(nil, r.Body, maxSmallBodyBytes)
	return httpapi.ReadJSON(r.Request, into)
}

// checkNoBody refuses options that were sent where they would not be read.
func (r *request) checkNoBody() error {
	if body, _ := io.ReadAll(io.LimitReader(r.Body, 8)); !slices.Contains([]string{"", "{}"}, strings.TrimSpace(string(body))) {
		return fmt.Errorf("this route takes no body; give %s in the query", strings.Join(r.asked, ", "))
	}
	return r.check()
}
