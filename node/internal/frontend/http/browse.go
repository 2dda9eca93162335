package http

import (
	"cmp"
	"net/http"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/topology/match"
)

const (
	defaultPage  = 100
	maxPage      = 1000
	maxPageBytes = 4 << 20
	// A search gives up a page after this many steps of the broker, each of which holds the node's lock briefly,
	// or after this long, so that it answers before its caller gives up.
	maxSearchSteps = 256
	maxSearchTime  = 5 * time.Second
)

type page struct {
	Messages []map[string]any `json:"messages"`
	Next     string           `json:"next,omitempty"`
}

// search chooses the messages that match all that a request asks for.
type search struct {
	selector        *match.Selector
	messageID, text string
	byID            bool
}

func readSearch(r *request) (s search) {
	s.selector, s.text = r.selector(), r.text("text")
	s.messageID, s.byID = r.lookUp("message_id")
	return s
}

func (s search) matches(found *queue.Browsed, properties *props.Properties) bool {
	return (!s.byID || properties.MessageID == s.messageID) && s.selector.Matches(properties) &&
		(s.text == "" || translate.Mentions(&found.Message, properties, s.text))
}

func browse(r *request) (any, error) {
	result := page{Messages: []map[string]any{}, Next: r.text("after")}
	limit, wanted := r.count("limit", defaultPage, maxPage), readSearch(r)
	if err := r.check(); err != nil {
		return nil, err
	}
	inspector, step, bytes := r.client.Inspect(r.PathValue("queue")), limit, 0
	if wanted != (search{}) {
		step = maxPage
	}
	started := time.Now()
	for range maxSearchSteps {
		found, next, err := inspector.Browse(result.Next, step)
		if err := cmp.Or(err, r.Context().Err()); err != nil {
			return nil, err
		}
		for i := range found {
			properties := translate.Decode(&found[i].Message, found[i].Headers)
			if !wanted.matches(&found[i], &properties) {
				continue
			}
			result.Messages = append(result.Messages, renderBrowsed(inspector, &found[i], &properties))
			if bytes += len(found[i].Message.Body) + len(found[i].Message.Properties); len(result.Messages) == limit || bytes >= maxPageBytes {
				if result.Next = next; i < len(found)-1 {
					result.Next = found[i].ID
				}
				return result, nil
			}
		}
		if result.Next = next; next == "" || time.Since(started) > maxSearchTime {
			break
		}
	}
	return result, nil
}

func renderBrowsed(inspector broker.Inspector, found *queue.Browsed, properties *props.Properties) map[string]any {
	object := translate.RenderForViewing(&found.Message, properties)
	object["id"], object["state"] = found.ID, "ready"
	if found.Held {
		object["state"] = "unacked"
	}
	if home, dead := inspector.Home(found); dead {
		object["died_in"] = home
	}
	return object
}

func peek(r *request) (found queue.Browsed, properties props.Properties, err error) {
	if err = r.check(); err == nil {
		found, err = r.client.Inspect(r.PathValue("queue")).Peek(r.PathValue("id"))
	}
	return found, translate.Decode(&found.Message, found.Headers), err
}

func fetch(r *request) (any, error) {
	found, properties, err := peek(r)
	return renderBrowsed(r.client.Inspect(r.PathValue("queue")), &found, &properties), err
}

func (s *Server) fetchBody(w http.ResponseWriter, r *http.Request) {
	_, err := s.withClient(r, func(r *request) (any, error) {
		found, _, err := peek(r)
		if err != nil {
			return nil, err
		}
		httpapi.WriteDownload(w, found.Message.Body)
		return nil, nil
	})
	if err != nil {
		httpapi.WriteError(w, err)
	}
}

func deleteMessage(r *request) (any, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	return done{}, r.client.Inspect(r.PathValue("queue")).Delete(r.PathValue("id"))
}
