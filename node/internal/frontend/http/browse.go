package http

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/translate"
)

const (
	defaultPage  = 100
	maxPage      = 1000
	maxPageBytes = 4 << 20
	// A search gives up a page after this many steps of the broker, each of which holds the node's lock briefly.
	maxSearchSteps = 256
)

type page struct {
	Messages []map[string]any `json:"messages"`
	Next     string           `json:"next,omitempty"`
}

func browse(r *request) (any, error) {
	result := page{Messages: []map[string]any{}, Next: r.text("after")}
	limit, selector := r.count("limit", defaultPage, maxPage), r.selector()
	messageID, searching := r.lookUp("message_id")
	if err := r.check(); err != nil {
		return nil, err
	}
	step, bytes := limit, 0
	if searching || selector != nil {
		step = maxPage
	}
	for range maxSearchSteps {
		found, next, err := r.client.Inspect(r.PathValue("queue")).Browse(result.Next, step)
		if err := cmp.Or(err, r.Context().Err()); err != nil {
			return nil, err
		}
		for i := range found {
			properties := translate.Decode(&found[i].Message, found[i].Headers)
			if searching && properties.MessageID != messageID || !selector.Matches(&properties) {
				continue
			}
			result.Messages = append(result.Messages, renderBrowsed(&found[i], &properties))
			if bytes += len(found[i].Message.Body) + len(found[i].Message.Properties); len(result.Messages) == limit || bytes >= maxPageBytes {
				if result.Next = next; i < len(found)-1 {
					result.Next = found[i].ID
				}
				return result, nil
			}
		}
		if result.Next = next; next == "" {
			break
		}
	}
	return result, nil
}

func renderBrowsed(found *queue.Browsed, properties *props.Properties) map[string]any {
	object := render(&found.Message, properties)
	object["id"], object["state"] = found.ID, "ready"
	if found.Held {
		object["state"] = "unacked"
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
	return renderBrowsed(&found, &properties), err
}

// fetchBody sends a publisher's bytes from the console's own origin, so no browser may show or run them.
func (s *Server) fetchBody(w http.ResponseWriter, r *http.Request) {
	_, err := s.withClient(r, func(r *request) (any, error) {
		found, _, err := peek(r)
		if err != nil {
			return nil, err
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(len(found.Message.Body)))
		w.Header().Set("Content-Disposition", "attachment")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = httpapi.Timed{ResponseWriter: w}.Write(found.Message.Body) // the caller has gone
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
