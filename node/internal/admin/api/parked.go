package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"unicode/utf8"

	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/translate"
)

const (
	defaultParkedLimit    = 100
	maxParkedLimit        = 10000
	maxParkedPreviewBytes = 64 << 10
)

func (h handlers) getParked(r *http.Request) (any, error) {
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultParkedLimit)))
	if err != nil || limit < 0 || limit > maxParkedLimit {
		return nil, fmt.Errorf("the limit must be a whole number from 0 to %d", maxParkedLimit)
	}
	after, err := strconv.ParseUint(cmp.Or(query.Get("after"), "0"), 10, 64)
	if err != nil {
		return nil, errors.New(`"after" must be the id of a parked message`)
	}
	return h.ParkedPage(r.Context(), admin.ParkedFilter{
		Queue: query.Get("queue"), Lane: query.Get("lane"), Exchange: query.Get("exchange"), Origin: query.Get("origin"), Text: query.Get("text"),
	}, after, limit)
}

func (h handlers) findParked(r *http.Request) (message.Message, error) {
	id, _ := strconv.ParseUint(r.PathValue("id"), 10, 64) // no message has the id 0
	content, found := h.ParkedContent(id)
	if !found {
		return content, httpapi.Refuse(http.StatusNotFound, "no parked message has the id %.40q", r.PathValue("id"))
	}
	return content, nil
}

// getParkedMessage cuts a long body short, since the answer may cross a slow link.
func (h handlers) getParkedMessage(r *http.Request) (any, error) {
	content, err := h.findParked(r)
	if end := maxParkedPreviewBytes; len(content.Body) > end {
		for end > maxParkedPreviewBytes-utf8.UTFMax && !utf8.RuneStart(content.Body[end]) {
			end--
		}
		content.Body = content.Body[:end]
	}
	properties := translate.Decode(&content, nil)
	return translate.RenderForViewing(&content, &properties), err
}

func (h handlers) getParkedBody(w http.ResponseWriter, r *http.Request) {
	if content, err := h.findParked(r); err != nil {
		httpapi.WriteError(w, err)
	} else {
		httpapi.WriteDownload(w, content.Body)
	}
}

func postFilter(act func(context.Context, admin.ParkedFilter) (admin.ParkedResult, error)) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		var filter admin.ParkedFilter
		if err := httpapi.ReadJSON(r, &filter); err != nil {
			return nil, err
		}
		if filter.IDs != nil && len(filter.IDs) == 0 {
			return nil, errors.New(`"ids" is empty; name some messages, or leave it out to choose all`)
		}
		return act(r.Context(), filter)
	}
}
