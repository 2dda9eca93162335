package runner

import (
	"io"
	"log/slog"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
)

// newLogs returns a maker of loggers that give the site and the run's time. Without a writer they are nil.
func newLogs(w io.Writer, j *journal.Journal) func(site string) *slog.Logger {
	if w == nil {
		return func(string) *slog.Logger { return nil }
	}
	logger := slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{
		Level: slog.LevelDebug,
		ReplaceAttr: func(groups []string, attribute slog.Attr) slog.Attr {
			if len(groups) == 0 && attribute.Key == slog.TimeKey {
				return slog.Duration(slog.TimeKey, j.Now().Round(time.Millisecond))
			}
			return attribute
		},
	}))
	return func(site string) *slog.Logger { return logger.With("at", site) }
}
