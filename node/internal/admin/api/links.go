package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// defaultOverrideTime is how long a pause or a cap lasts if the request does not say.
const defaultOverrideTime = "1h"

// changeLink answers with the link's status after the change.
func (h handlers) changeLink(change func(r *http.Request, peer string) error) http.HandlerFunc {
	return httpapi.JSON(func(r *http.Request) (any, error) {
		peer := r.PathValue("site")
		if err := change(r, peer); err != nil {
			return nil, err
		}
		for _, link := range h.Member.Status().Links {
			if link.Peer == peer {
				return link, nil
			}
		}
		return nil, fmt.Errorf("the topology has just removed the link to %s", peer)
	})
}

func (h handlers) postPause(r *http.Request, peer string) error {
	var request struct {
		For string `json:"for"`
	}
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return err
	}
	duration, err := parseQuantity("for", cmp.Or(request.For, defaultOverrideTime), tomlfile.Value.Duration)
	if err != nil {
		return err
	}
	return h.PauseLink(r.Context(), peer, duration)
}

func (h handlers) postCap(r *http.Request, peer string) error {
	var request struct {
		Bandwidth string `json:"bandwidth"`
		For       string `json:"for"`
	}
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return err
	}
	bitsPerSecond, badBandwidth := parseQuantity("bandwidth", request.Bandwidth, tomlfile.Value.Bandwidth)
	duration, badDuration := parseQuantity("for", cmp.Or(request.For, defaultOverrideTime), tomlfile.Value.Duration)
	if err := errors.Join(badBandwidth, badDuration); err != nil {
		return err
	}
	return h.CapLink(r.Context(), peer, bitsPerSecond, duration)
}

func (h handlers) postResume(r *http.Request, peer string) error {
	if err := httpapi.ReadJSON(r, &struct{}{}); err != nil {
		return err
	}
	return h.ResumeLink(r.Context(), peer)
}
