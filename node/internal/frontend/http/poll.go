package http

import (
	"context"
	"net/http"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

const (
	maxPolled    = 1000
	maxWait      = 5 * time.Minute
	defaultLease = 30 * time.Second
	maxLease     = 12 * time.Hour
)

// poll is a consumer for as long as it waits, so it takes its turn with others and draws work from other sites.
func (s *Server) poll(plain *http.Request) (any, error) {
	r := newRequest(plain)
	from, most := readSource(r), r.count("max", 1, maxPolled)
	wait, term := r.duration("wait", 0, 0, maxWait), r.duration("lease", defaultLease, time.Millisecond, maxLease)
	l, err := s.newLease(r, false)
	if err != nil {
		return nil, err
	}
	from.consumer.Visiting = true
	if err = r.checkNoBody(); err == nil {
		err = s.consume(r, &from, l, most)
	}
	messages := []map[string]any{}
	if err == nil {
		messages, err = l.collect(r.Context(), wait)
	}
	if err != nil || len(messages) == 0 {
		l.release()
	} else {
		expiry := time.AfterFunc(term, l.release)
		context.AfterFunc(l.ctx, func() { expiry.Stop() })
	}
	return map[string]any{"messages": messages}, err
}

func (l *lease) collect(ctx context.Context, wait time.Duration) ([]map[string]any, error) {
	// A queue serves a new consumer only after a sync, which also shows it all that was published before.
	if err := l.client.SyncOrStall(ctx); err != nil {
		return nil, err
	}
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	select {
	case <-l.client.Ready():
	case <-timeout.C:
	case <-l.ctx.Done():
	case <-ctx.Done():
	}
	l.session.Cancel(consumerTag)
	defer l.client.Written()
	messages := []map[string]any{}
	for _, event := range l.client.Take(nil) {
		switch event.Kind {
		case broker.Delivered:
			messages = append(messages, l.render(&event))
		case broker.TimedOut:
			return nil, httpapi.Refuse(http.StatusConflict, "%s", event.Reason)
		case broker.Cancelled:
			return nil, errSourceGone
		}
	}
	if l.ctx.Err() != nil {
		return nil, context.Cause(l.ctx)
	}
	return messages, ctx.Err()
}
