package api

import (
	"net/http"

	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

func (h handlers) getHistory(*http.Request) (any, error) {
	if h.Member == nil {
		return nil, admin.ErrStandalone
	}
	return map[string]any{"versions": h.Member.Log()}, nil
}

func (h handlers) getVersion(r *http.Request) (any, error) {
	if h.Member == nil {
		return nil, admin.ErrStandalone
	}
	signed := h.Member.SignedVersion(r.PathValue("hash"))
	if signed == nil {
		return nil, httpapi.Refuse(http.StatusNotFound, "this node never ran that version, or no longer keeps it")
	}
	return map[string]any{"signed": signed}, nil
}
