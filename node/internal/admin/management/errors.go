package management

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

// failure is an answer other than success, in RabbitMQ's shape.
type failure struct {
	status int
	body   object
}

func (f *failure) Error() string { return fmt.Sprint(f.body["reason"]) }

func fail(status int, code, reason string) *failure {
	return &failure{status, object{"error": code, "reason": reason}}
}

var errNotFound = fail(http.StatusNotFound, "Object Not Found", "Not Found")

func missing(kind string) error { return fail(http.StatusNotFound, "not_found", kind+"_not_found") }

// writeError keeps to RabbitMQ, which has two spellings of "authorised", and 401 where others have 403.
func writeError(w http.ResponseWriter, err error) {
	var kind errs.Kind
	if refused, ok := errors.AsType[*errs.Error](err); ok {
		kind = refused.Kind
	}
	_, roleTooLow := errors.AsType[*httpapi.Refusal](err)
	answer, shaped := errors.AsType[*failure](err)
	switch {
	case shaped:
	case errors.Is(err, auth.ErrCredentials):
		w.Header().Set("WWW-Authenticate", `Basic realm="Ferry", charset="UTF-8"`)
		answer = fail(http.StatusUnauthorized, "not_authorized", err.Error())
	case roleTooLow, errors.Is(err, auth.ErrForbidden), kind == errs.AccessRefused:
		answer = fail(http.StatusUnauthorized, "not_authorised", err.Error())
	case errors.Is(err, auth.ErrNoVhost), kind == errs.NotFound:
		answer = fail(http.StatusNotFound, "not_found", err.Error())
	case errors.Is(err, auth.ErrLimit):
		answer = fail(http.StatusTooManyRequests, "too_many_requests", err.Error())
	case kind == errs.Unavailable:
		answer = fail(http.StatusServiceUnavailable, "service_unavailable", err.Error())
	default:
		answer = fail(http.StatusBadRequest, "bad_request", err.Error())
	}
	httpapi.WriteJSON(w, answer.status, answer.body)
}
