package connector

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/ferrymq/ferry/topology"
)

const (
	logInterval  = time.Minute
	notConnected = "it has not connected yet"
)

// health is whether one end works. However often that changes, it logs one failure a minute at most.
type health struct {
	logger  *slog.Logger
	subject string

	mu            sync.Mutex
	fault         string // "" while it works
	blocked       string // set while the outside broker says that it takes nothing
	failures      int    // since it last worked
	loggedAt      time.Time
	loggedFailure bool // the last line logged was a failure, so a recovery must be logged
}

func newHealth(logger *slog.Logger, end topology.OutsideEnd) *health {
	verb := "send to"
	if end.Inbound {
		verb = "receive from"
	}
	return &health{
		logger:  logger.With("shovel", end.Lane, "broker", end.Broker.String()),
		subject: fmt.Sprintf("shovel %q cannot %s %s", end.Lane, verb, end.Broker),
		fault:   notConnected,
	}
}

func (h *health) problem() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.blocked != "":
		return h.subject + ": " + h.blocked
	case h.fault != "":
		return h.subject + ": " + h.fault
	}
	return ""
}

// failed returns the number of failures in a row.
func (h *health) failed(cause error) int {
	h.mu.Lock()
	h.fault = printable(cause.Error())
	h.failures++
	fault, failures, due := h.fault, h.failures, h.loggedAt.IsZero() || time.Since(h.loggedAt) >= logInterval
	if due {
		h.loggedAt, h.loggedFailure = time.Now(), true
	}
	h.mu.Unlock()
	if due {
		h.logger.Warn("a shovel's outside end is not working, and will keep trying", "error", fault, "failures", failures)
	}
	return failures
}

// connected marks a new pump as working. After a failure, it takes more than a connection to do that.
func (h *health) connected() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failures == 0 {
		h.fault = ""
	}
}

func (h *health) working() {
	h.mu.Lock()
	due := h.loggedFailure
	h.fault, h.failures, h.loggedFailure = "", 0, false
	h.mu.Unlock()
	if due {
		h.logger.Info("a shovel's outside end works again")
	}
}

func (h *health) setBlocked(why string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.blocked = printable(why)
}

// printable removes control characters from another broker's text, which may be shown in a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
