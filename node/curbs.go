package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

var errNoLinks = errors.New("a stand-alone broker has no links")

// PauseLink stops messages in both directions on the link to a neighbour, for a while. They wait, and take no other path.
func (n *Node) PauseLink(ctx context.Context, peer string, lasting time.Duration) error {
	if n.member == nil {
		return errNoLinks
	}
	return n.member.PauseLink(ctx, peer, lasting)
}

// CapLink limits each direction of the link to a neighbour, for a while.
func (n *Node) CapLink(ctx context.Context, peer string, bitsPerSecond int64, lasting time.Duration) error {
	if n.member == nil {
		return errNoLinks
	}
	return n.member.CapLink(ctx, peer, bitsPerSecond, lasting)
}

// ResumeLink ends a link's pause and its cap, whichever end ordered them.
func (n *Node) ResumeLink(ctx context.Context, peer string) error {
	if n.member == nil {
		return errNoLinks
	}
	return n.member.ResumeLink(ctx, peer)
}

const defaultCurbLasting = "1h"

func (n *Node) curbRoutes() []httpapi.Route {
	route := func(verb string, act func(r *http.Request, peer string) error) httpapi.Route {
		return httpapi.NewRoute("POST /api/v1/links/{site}/"+verb, auth.Admin, httpapi.JSON(func(r *http.Request) (any, error) {
			peer := r.PathValue("site")
			if err := act(r, peer); err != nil {
				return nil, err
			}
			links := n.member.Status().Links
			if at := slices.IndexFunc(links, func(link federation.LinkStatus) bool { return link.Peer == peer }); at >= 0 {
				return links[at], nil
			}
			return nil, fmt.Errorf("the topology has just removed the link to %s", peer)
		}))
	}
	return []httpapi.Route{route("pause", n.postPause), route("cap", n.postCap), route("resume", n.postResume)}
}

func (n *Node) postPause(r *http.Request, peer string) error {
	var request struct {
		For string `json:"for"`
	}
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return err
	}
	lasting, err := measure("for", cmp.Or(request.For, defaultCurbLasting), tomlfile.Value.Duration)
	if err != nil {
		return err
	}
	return n.PauseLink(r.Context(), peer, lasting)
}

func (n *Node) postCap(r *http.Request, peer string) error {
	var request struct {
		Bandwidth string `json:"bandwidth"`
		For       string `json:"for"`
	}
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return err
	}
	bitsPerSecond, badBandwidth := measure("bandwidth", request.Bandwidth, tomlfile.Value.Bandwidth)
	lasting, badLasting := measure("for", cmp.Or(request.For, defaultCurbLasting), tomlfile.Value.Duration)
	if err := errors.Join(badBandwidth, badLasting); err != nil {
		return err
	}
	return n.CapLink(r.Context(), peer, bitsPerSecond, lasting)
}

func (n *Node) postResume(r *http.Request, peer string) error {
	if err := httpapi.ReadJSON(r, &struct{}{}); err != nil {
		return err
	}
	return n.ResumeLink(r.Context(), peer)
}

// measure reads a quantity with its unit, as a topology would.
func measure[T any](key, text string, read func(tomlfile.Value) (T, bool)) (quantity T, err error) {
	document := tomlfile.Decode(fmt.Appendf(nil, "%s = %.100q", key, text))
	quantity, _ = read(document.Root().Get(key))
	for _, problem := range document.Problems() {
		return quantity, fmt.Errorf("%s; %s", problem.Message, problem.Fix)
	}
	return quantity, nil
}
