package http

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/translate"
)

const (
	maxLeases = 16_384
	maxAcks   = 10_000
)

var errStopping = httpapi.Refuse(http.StatusServiceUnavailable, "the node is shutting down")

// lease is a client of the broker that may outlast its request. When it ends, the broker requeues what it holds.
type lease struct {
	id, user, vhost string
	streams         bool // it goes on receiving, so it does not end on holding nothing
	client          *broker.Client
	session         *broker.Channel
	ctx             context.Context // ends with the lease
	release         func()
}

func (s *Server) newLease(r *request, streams bool) (*lease, error) {
	ctx, end := context.WithCancelCause(context.Background())
	if err := s.open(r, end); err != nil {
		end(err)
		return nil, err
	}
	l := &lease{id: rand.Text(), user: httpapi.Caller(r.Request).User, vhost: r.vhost, streams: streams, client: r.client, session: r.client.NewChannel(0), ctx: ctx}
	l.release = sync.OnceFunc(func() {
		end(errStopping) // if anyone is still waiting
		l.client.Close()
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if s.leases[l.id] != nil {
			delete(s.leases, l.id)
			s.byVhost[l.vhost]--
		}
	})
	if err := s.admit(l); err != nil {
		l.release()
		return nil, err
	}
	context.AfterFunc(ctx, l.release)
	return l, nil
}

func (s *Server) admit(l *lease) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch held := s.byVhost[l.vhost]; {
	case s.closed:
		return errStopping
	case len(s.leases) >= s.maxLeases:
		return httpapi.Refuse(http.StatusTooManyRequests, "this node has %d polls, leases and streams open; acknowledge some messages first", s.maxLeases)
	case held >= l.client.Share(s.maxLeases, len(s.leases)-held):
		return httpapi.Refuse(http.StatusTooManyRequests, "vhost '%s' has %d polls, leases and streams open, which is its share; acknowledge some messages first", l.vhost, held)
	}
	s.byVhost[l.vhost]++
	s.leases[l.id] = l
	return nil
}

// Close ends every poll, lease and stream.
func (s *Server) Close() {
	s.mutex.Lock()
	s.closed = true
	open := slices.Collect(maps.Values(s.leases))
	s.mutex.Unlock()
	for _, l := range open {
		l.release()
	}
}

// render is the JSON of a delivery, with the token that settles it.
func (l *lease) render(event *broker.Event) map[string]any {
	properties := translate.Decode(&event.Message, event.Headers)
	object := translate.Render(&event.Message, &properties)
	object["ack"] = l.id + "." + strconv.FormatUint(event.Tag, 10)
	return object
}

// findLease treats another user's token like one that does not exist.
func (s *Server) findLease(token, user string) (*lease, uint64) {
	id, digits, _ := strings.Cut(token, ".")
	tag, err := strconv.ParseUint(digits, 10, 64)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if l := s.leases[id]; err == nil && l != nil && l.user == user {
		return l, tag
	}
	return nil, 0
}

type settled struct {
	Error   string   `json:"error,omitempty"`
	Settled int      `json:"settled"`
	Unknown []string `json:"unknown,omitempty"`
}

func (s *Server) settle(negative bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch result, err := s.settleAll(newRequest(r), negative); {
		case err != nil:
			httpapi.WriteError(w, err)
		case result.Unknown != nil:
			result.Error = fmt.Sprintf("%d of the tokens hold no message: it was settled before, or its lease ended and it will come again", len(result.Unknown))
			httpapi.WriteJSON(w, http.StatusGone, result)
		default:
			httpapi.WriteJSON(w, http.StatusOK, result)
		}
	}
}

func (s *Server) settleAll(r *request, negative bool) (result settled, err error) {
	var body struct {
		Acks    []string `json:"acks"`
		Requeue *bool    `json:"requeue"`
	}
	r.text("vhost") // a token knows its own, but a client may put it on every request
	verdict := queue.Ack
	switch err := r.readSmall(&body); {
	case err != nil:
		return result, err
	case len(body.Acks) == 0 || len(body.Acks) > maxAcks:
		return result, fmt.Errorf(`give "acks": from 1 to %d of the messages' "ack" tokens`, maxAcks)
	case !negative && body.Requeue != nil:
		return result, errors.New(`"requeue" belongs to /api/v1/nack`)
	case negative && (body.Requeue == nil || *body.Requeue):
		verdict = queue.Requeue
	case negative:
		verdict = queue.Discard
	}
	var last *lease
	for _, token := range body.Acks {
		l, tag := s.findLease(token, httpapi.Caller(r.Request).User)
		if l == nil || l.session.Settle(broker.Settlement{Tag: tag, Verdict: verdict}) != nil {
			result.Unknown = append(result.Unknown, token)
			continue
		}
		result.Settled, last = result.Settled+1, l
		if !l.streams && l.session.Holding() == 0 {
			l.release()
		}
	}
	if last != nil {
		err = last.client.SyncOrStall(r.Context())
	}
	return result, err
}
