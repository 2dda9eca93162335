package logs

import (
	"context"
	"log/slog"
	"time"
)

// Record writes a line that says who did something. No level hides it, and it is never folded into a summary.
func (l *Log) Record(message string, args ...any) {
	record := slog.NewRecord(time.Now(), slog.LevelInfo, message, 0)
	record.Add(args...)
	_ = l.output.Handle(context.Background(), record) // there is nowhere else to say so
}
