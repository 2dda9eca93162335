package management

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

const (
	smallBodyBytes = 64 << 10
	largeBodyBytes = 32 << 20 // a message, or definitions
)

type request struct {
	*http.Request
	*server
	w       http.ResponseWriter
	who     *auth.Identity
	names   map[string]string // from the path
	query   url.Values
	clients map[string]*broker.Client // by vhost
}

// prepare checks the path and the query. Only those who may see a vhost learn whether it exists.
func (r *request) prepare() (err error) {
	if r.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return fmt.Errorf("the query: %w", err)
	}
	for _, kind := range []string{"queue", "exchange", "target"} {
		if err := translate.CheckName("the name of the "+kind, r.names[kind]); err != nil {
			return err
		}
	}
	vhost, named := r.names["vhost"]
	switch {
	case !named:
		return nil
	case r.who.Role < auth.Monitor:
		_, err = r.open(vhost)
		return err
	case r.site.Broker.Inventory.HasVhost(vhost):
		return nil
	case r.Method == http.MethodPut || r.Method == http.MethodPost:
		return missing("vhost")
	}
	return errNotFound
}

// open gives a client of the broker, with the caller's permissions, for the length of the request.
func (r *request) open(vhost string) (client *broker.Client, err error) {
	if client = r.clients[vhost]; client != nil {
		return client, nil
	}
	attempt := httpapi.Attempt(r.Request)
	attempt.Vhost = vhost
	if client, err = r.site.Gate.Open(r.who, attempt); err != nil {
		return nil, err
	}
	if r.clients == nil {
		r.clients = map[string]*broker.Client{}
	}
	r.clients[vhost] = client
	return client, nil
}

func (r *request) closeClients() {
	for _, client := range r.clients {
		client.Close()
	}
}

// acting is for a handler that changes something in the path's vhost.
func acting(handler func(*request, *broker.Client) (any, error)) func(*request) (any, error) {
	return func(r *request) (any, error) {
		client, err := r.open(r.names["vhost"])
		if err != nil {
			return nil, err
		}
		return handler(r, client)
	}
}

// scope is the path's vhost, and its queue or exchange.
func (r *request) scope() vhosts.Scope {
	return vhosts.Scope{Vhost: r.names["vhost"], Name: r.names["queue"] + r.names["exchange"]}
}

func (r *request) flag(name string) (bool, error) {
	if !r.query.Has(name) {
		return false, nil
	}
	set, err := translate.Boolean(r.query.Get(name))
	if err != nil {
		return false, fmt.Errorf("%s: %w", name, err)
	}
	return set, nil
}

// read takes any content type and passes over unknown fields, as tools expect. Pages of other origins never get this far.
func (r *request) read(limitBytes int64, into any) error {
	body, err := io.ReadAll(transform.NewReader(http.MaxBytesReader(r.w, r.Body, limitBytes), unicode.BOMOverride(transform.Nop)))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fail(http.StatusRequestEntityTooLarge, "bad_request", fmt.Sprintf("the request passes the limit of %d bytes", limitBytes))
	}
	switch body = bytes.TrimSpace(body); {
	case err != nil:
	case len(body) == 0:
		return nil
	case !utf8.Valid(body) || body[0] != '{':
		err = errors.New("it is not a JSON object in UTF-8")
	default:
		err = json.Unmarshal(body, into)
	}
	if err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	return nil
}

// boolean is true or false, with or without quotes.
type boolean bool

func (b *boolean) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	set, err := translate.Boolean(strings.Trim(string(text), `"`))
	*b = boolean(set)
	return err
}

// table is an object, or the empty list that Erlang writes for an empty one.
type table props.Table

func (t *table) UnmarshalJSON(text []byte) error {
	if len(text) > smallBodyBytes {
		return fmt.Errorf("a table takes %d bytes, and the limit is %d", len(text), smallBodyBytes)
	}
	if isEmpty(text) {
		return nil
	}
	parsed, err := translate.ParseTable(text)
	*t = table(parsed)
	return err
}

func isEmpty(text []byte) bool {
	return string(text) == "null" || len(bytes.Trim(text, "[]{}\" \t\r\n")) == 0
}
