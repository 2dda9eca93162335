package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

const (
	defaultParkedLimit = 100
	maxParkedLimit     = 10000
)

func (h handlers) getParked(r *http.Request) (any, error) {
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultParkedLimit)))
	if err != nil || limit < 0 || limit > maxParkedLimit {
		return nil, fmt.Errorf("the limit must be a whole number from 0 to %d", maxParkedLimit)
	}
	messages, total := h.Parked(admin.ParkedFilter{Queue: query.Get("queue"), Lane: query.Get("lane"), Exchange: query.Get("exchange")}, limit)
	return map[string]any{"total": total, "messages": messages}, nil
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
