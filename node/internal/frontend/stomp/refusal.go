package stomp

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/errs"
)

// refusal is what an ERROR frame says. The connection ends after it.
type refusal struct {
	summary, detail string
	receipt         *string // of the frame at fault
	blamed          bool    // that frame is known, whether or not it asked for a receipt
}

func (r *refusal) Error() string { return r.summary + ": " + r.detail }

func refuse(summary, format string, args ...any) error {
	return &refusal{summary: summary, detail: fmt.Sprintf(format, args...)}
}

func badHeader(name string, cause error) error {
	return refuse("Invalid header", "%s: %v", name, cause)
}

func missingHeader(f *frame, name string) error {
	return refuse("Missing header", "%s needs the header '%s'", f.command, name)
}

// refusalOf gives nil for an error of the connection itself, of which the client cannot be told.
func refusalOf(err error) *refusal {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused
	}
	refused, ok := errors.AsType[*errs.Error](err)
	if !ok {
		return nil
	}
	summary := "precondition_failed" // RabbitMQ's words
	switch refused.Kind {
	case errs.NotFound:
		summary = "not_found"
	case errs.AccessRefused:
		summary = "access_refused"
	case errs.Locked:
		summary = "resource_locked"
	case errs.Unsupported:
		summary = "not_implemented"
	case errs.OverLimit:
		summary = "resource_error"
	case errs.TooLarge:
		summary = "Frame too large"
	case errs.Unavailable:
		summary = "connection_forced"
	}
	return &refusal{summary: summary, detail: err.Error()}
}

// blame ties an error to a frame's receipt, unless an earlier frame caused it.
func blame(err error, receipt *string) error {
	if refused := refusalOf(err); refused != nil && !refused.blamed {
		return &refusal{refused.summary, refused.detail, receipt, true}
	}
	return err
}

func receiptOf(f *frame) *string {
	if id, ok := f.lookUp("receipt"); ok {
		return new(id)
	}
	return nil
}

// frame has the cause in the message header too, since many clients show nothing else.
func (r *refusal) frame() *frame {
	f := &frame{command: "ERROR", body: []byte(strings.ToValidUTF8(strings.ReplaceAll(r.detail, "\x00", "\xff"), "\ufffd") + "\n")}
	f.add("message", strings.ToValidUTF8(fmt.Sprintf("%s - %.300s", r.summary, r.detail), "\ufffd"))
	if r.receipt != nil {
		f.add("receipt-id", *r.receipt)
	}
	f.add("version", "1.0,1.1,1.2")
	f.add("content-type", "text/plain")
	f.add("content-length", strconv.Itoa(len(f.body)))
	return f
}
