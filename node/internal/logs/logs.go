// Package logs stands between a node and its log. It lets the level change
// while the node runs, and turns a flood of similar lines into a summary.
package logs

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// In one period, a message is logged so often about one subject, and so often in all.
	linesPerSubject = 3
	linesPerMessage = 20

	// The period doubles for as long as the message keeps coming, and starts afresh after some quiet.
	firstPeriod   = time.Minute
	longestPeriod = time.Hour
	leastQuiet    = 15 * time.Minute

	// maxMessages is far more than Ferry has. Any beyond it share one allowance.
	maxMessages = 256
)

// subjectKeys are the attributes that say what a line is about. Clients are not subjects, since a storm has any number.
var subjectKeys = []string{"peer", "origin", "lane", "queue", "shovel", "protocol", "version", "limit", "argument", "refusal", "filter"}

// Log is the state that all the loggers of one node share.
type Log struct {
	output slog.Handler
	level  atomic.Pointer[slog.Level] // nil: the output decides

	mutex   sync.Mutex
	periods map[string]*period // by message
	closed  bool
}

// period counts the recent lines with one message.
type period struct {
	length   time.Duration
	ends     time.Time
	logged   int
	subjects map[string]int

	held   int // lines that were left out
	last   slog.Record
	output slog.Handler // of the last
	timer  *time.Timer  // runs only while some are held
}

// New wraps an output.
func New(output slog.Handler) *Log { return &Log{output: output, periods: map[string]*period{}} }

// Logger returns a logger that writes through l.
func (l *Log) Logger() *slog.Logger { return slog.New(handler{log: l, output: l.output}) }

// SetLevel overrides the output's own level.
func (l *Log) SetLevel(level slog.Level) { l.level.Store(&level) }

// Level is the least level that is logged.
func (l *Log) Level() slog.Level {
	for _, level := range []slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn} {
		if l.enabled(context.Background(), level) {
			return level
		}
	}
	return slog.LevelError
}

func (l *Log) enabled(ctx context.Context, level slog.Level) bool {
	if least := l.level.Load(); least != nil {
		return level >= *least
	}
	return l.output.Enabled(ctx, level)
}

// Close writes the summaries that are due. Later lines pass as they are.
func (l *Log) Close() {
	l.mutex.Lock()
	periods := l.periods
	l.periods, l.closed = nil, true
	l.mutex.Unlock()
	for _, p := range periods {
		l.summarise(p)
	}
}

// admit reports whether a line may be written now. If not, it is counted.
func (l *Log) admit(output slog.Handler, subject string, record slog.Record) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.closed {
		return true
	}
	p := l.periodOfLocked(record.Message)
	if p.logged < linesPerMessage && p.subjects[subject] < linesPerSubject {
		p.logged++
		p.subjects[subject]++
		return true
	}
	if p.held++; p.held == 1 {
		p.timer = time.AfterFunc(time.Until(p.ends), func() { l.summarise(p) })
	}
	// Resolved now, since what an attribute points to may have changed by the time of the summary.
	p.last, p.output = slog.NewRecord(record.Time, record.Level, record.Message, record.PC), output
	record.Attrs(func(a slog.Attr) bool {
		if a.Value = a.Value.Resolve(); a.Value.Kind() == slog.KindAny {
			a.Value = slog.StringValue(a.Value.String())
		}
		p.last.AddAttrs(a)
		return true
	})
	return false
}

func (l *Log) periodOfLocked(message string) *period {
	if l.periods[message] == nil && len(l.periods) >= maxMessages {
		message = ""
	}
	now, before, length := time.Now(), l.periods[message], firstPeriod
	switch {
	case before == nil:
	case now.Before(before.ends):
		return before
	case now.Sub(before.ends) < max(before.length, leastQuiet):
		length = min(2*before.length, longestPeriod)
	}
	l.periods[message] = &period{length: length, ends: now.Add(length), subjects: map[string]int{}}
	return l.periods[message]
}

// summarise writes the last line that was left out, with how many were.
func (l *Log) summarise(p *period) {
	l.mutex.Lock()
	held, summary, output := p.held, p.last.Clone(), p.output
	if p.held = 0; held > 0 {
		p.timer.Stop()
	}
	l.mutex.Unlock()
	if held > 0 {
		summary.AddAttrs(slog.Int("repeated", held), slog.Time("last_at", summary.Time))
		summary.Time = time.Now()
		_ = output.Handle(context.Background(), summary) // there is nowhere else to say so
	}
}

type handler struct {
	log     *Log
	output  slog.Handler
	subject string // from WithAttrs
}

func (h handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.log.enabled(ctx, level)
}

// Handle holds nothing back at the level debug, where the operator has asked for everything.
func (h handler) Handle(ctx context.Context, record slog.Record) error {
	record.Attrs(func(a slog.Attr) bool {
		h.subject += subjectOf(a)
		return true
	})
	if h.log.enabled(ctx, slog.LevelDebug) || h.log.admit(h.output, h.subject, record) {
		return h.output.Handle(ctx, record)
	}
	return nil
}

func subjectOf(a slog.Attr) string {
	if slices.Contains(subjectKeys, a.Key) {
		return a.Value.String() + "\x00"
	}
	return ""
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		h.subject += subjectOf(a)
	}
	h.output = h.output.WithAttrs(attrs)
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.output = h.output.WithGroup(name)
	return h
}
