package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/scratch"
	"github.com/ferrymq/ferry/node/internal/socket"
)

// MaxRequestBytes has room for a signed topology, in base64.
const MaxRequestBytes = 32 << 20

// Refusal is an error with an HTTP status of its own.
type Refusal struct {
	Status int    `json:"-"`
	Text   string `json:"error"`
	Plan   any    `json:"plan,omitempty"`
}

func (r *Refusal) Error() string { return r.Text }

// Refuse returns a Refusal.
func Refuse(status int, format string, args ...any) error {
	return &Refusal{Status: status, Text: fmt.Sprintf(format, args...)}
}

// JSON turns a function into a handler that bounds the request, and answers with its result or its error.
func JSON(handler func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, MaxRequestBytes)
		if result, err := handler(r); err != nil {
			WriteError(w, err)
		} else {
			WriteJSON(w, http.StatusOK, result)
		}
	}
}

// WriteJSON sends a whole answer.
func WriteJSON(w http.ResponseWriter, status int, result any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(Timed{w}).Encode(result) // the caller has gone
}

// Timed gives up on a caller that does not read what is written.
type Timed struct{ http.ResponseWriter }

func (t Timed) Write(data []byte) (int, error) {
	_ = http.NewResponseController(t.ResponseWriter).SetWriteDeadline(time.Now().Add(socket.WriteTimeout(len(data)))) // if it is closed, the write says so
	return t.ResponseWriter.Write(data)
}

// WriteError answers {"error": ...}, with the status that suits a refusal by the gate or the broker, or else 400.
func WriteError(w http.ResponseWriter, err error) {
	refused, ok := errors.AsType[*Refusal](err)
	if !ok {
		refused = &Refusal{Status: statusOf(err), Text: err.Error()}
	}
	WriteJSON(w, refused.Status, refused)
}

func statusOf(err error) int {
	var kind errs.Kind
	if refused, ok := errors.AsType[*errs.Error](err); ok {
		kind = refused.Kind
	}
	switch {
	case errors.Is(err, auth.ErrCredentials):
		return http.StatusUnauthorized
	case errors.Is(err, auth.ErrForbidden), kind == errs.AccessRefused:
		return http.StatusForbidden
	case errors.Is(err, auth.ErrNoVhost), kind == errs.NotFound:
		return http.StatusNotFound
	case errors.Is(err, auth.ErrLimit), kind == errs.OverLimit:
		return http.StatusTooManyRequests
	case kind == errs.TooLarge:
		return http.StatusRequestEntityTooLarge
	case kind == errs.Locked:
		return http.StatusConflict
	case kind == errs.Unavailable:
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}

// ReadJSON decodes a request's object.
func ReadJSON(r *http.Request, into any) error {
	return UseJSON(r, func(text []byte) error { return Unreadable(decodeObject(text, into)) })
}

// UseJSON passes on a request's text, which starts an object and is valid during the call. It insists
// on the JSON content type, which a web page of another origin cannot send unasked.
func UseJSON(r *http.Request, use func(text []byte) error) error {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return Refuse(http.StatusUnsupportedMediaType, "send the request with Content-Type: application/json")
	}
	text, err := scratch.ReadAll(r.Body, int(min(r.ContentLength, MaxRequestBytes)))
	defer scratch.Put(text)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return Refuse(http.StatusRequestEntityTooLarge, "the request passes the limit of %d bytes", tooLarge.Limit)
	}
	if err == nil && len(text) > 0 && text[0] >= utf8.RuneSelf { // as every byte order mark starts
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if text = bytes.TrimSpace(text); err == nil && !bytes.HasPrefix(text, []byte("{")) {
		err = errors.New("it is not an object")
	}
	if err != nil {
		return Unreadable(err)
	}
	return use(text)
}

// Unreadable says that a request's JSON has a fault, unless that is nil.
func Unreadable(fault error) error {
	if fault == nil {
		return nil
	}
	return fmt.Errorf("read the request as UTF-8 JSON: %w", fault)
}

// decodeObject is strict, because a filter that is misspelt or null would choose everything.
func decodeObject(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if decoder.InputOffset() < int64(len(text)) {
		return errors.New("there is more after the first value")
	}
	return nil
}
