package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/accept"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	// limitPrefix files what SetLimit was given, under the limit's name, a slash and the vhost.
	limitPrefix = "node/limit/"
	// nearShare of a limit is where the status starts to warn.
	nearShare = 0.9
)

// LimitStatus is one limit and its use, in bytes, a count, or messages a second.
type LimitStatus struct {
	Vhost   string  `json:"vhost"` // empty for the node as a whole
	Name    string  `json:"name"`
	Used    float64 `json:"used"`
	Limit   float64 `json:"limit"`
	Source  string  `json:"source"`  // "default", "topology", "settings" or "operator"
	Reached bool    `json:"reached"` // it is used up, or has held something back in the last ten seconds
	Hits    int64   `json:"hits"`    // how often it has held something back since the node started
}

// limitLayers are the places that set limits, weakest first. They belong to the store's lock.
type limitLayers struct{ topology, settings, operator []topology.Limit }

// find prefers, within a layer, the limit that names the vhost, and then the latest.
func (l *limitLayers) find(vhost, name string) (value float64, source string) {
	for i, layer := range [][]topology.Limit{l.operator, l.settings, l.topology} {
		for _, scope := range []string{vhost, topology.EachVhost} {
			for _, each := range slices.Backward(layer) {
				if each.Name == name && each.Vhost == scope && (vhost != "" || scope == "") {
					return each.Value, []string{"operator", "settings", "topology"}[i]
				}
			}
		}
	}
	return 0, "default"
}

func (l *limitLayers) of(vhost string) (limits broker.Limits) {
	for r := range limits {
		limits[r], _ = l.find(vhost, broker.Resource(r).String())
	}
	return limits
}

func limitSettings() []setting {
	return []setting{{name: "limit", read: func(c *Config, value tomlfile.Value) { c.Limits = topology.ReadLimits(value) }}}
}

func (n *Node) loadLimits() error {
	for _, each := range n.config.Limits {
		if r, known := broker.ResourceNamed(each.Name); !known || !(each.Value > 0) || r == broker.MessageSize && each.Value > broker.MaxBodyBytes {
			return fmt.Errorf("there can be no limit %q of %v", each.Name, each.Value)
		}
		// A site's vhosts may come with a later topology.
		if n.config.Standalone {
			if err := n.checkVhost(each.Vhost); err != nil {
				return fmt.Errorf("in the limit on %s: %w", each.Name, err)
			}
		}
	}
	n.store.Update(func(tx *store.Tx) {
		n.limits.settings = n.config.Limits
		n.applyLimits(tx)
	})
	return nil
}

func (n *Node) checkVhost(vhost string) error {
	if vhost != "" && vhost != topology.EachVhost && !n.broker.HasVhost(vhost) {
		return auth.Refuse(auth.ErrNoVhost, "this node has no vhost %q", vhost)
	}
	return nil
}

func (n *Node) applyLimits(tx *store.Tx) {
	n.limits.operator = nil
	for _, key := range tx.Keys(limitPrefix) {
		name, vhost, _ := strings.Cut(strings.TrimPrefix(key, limitPrefix), "/")
		text, _ := tx.Get(key)
		if value, err := strconv.ParseFloat(string(text), 64); err == nil {
			n.limits.operator = append(n.limits.operator, topology.Limit{Vhost: vhost, Name: name, Value: value})
		}
	}
	whole := n.limits.of("")
	if whole[broker.Connections] == 0 { // clients must leave the store and the links some files
		files := accept.MaxFiles()
		whole[broker.Connections] = min(broker.DefaultLimit(broker.Connections), float64(max(files-files/8-64, 16)))
	}
	n.broker.SetLimits(tx, whole, n.limits.of)
}

// withLimits has the broker follow the limits of each topology that the host adopts.
func (n *Node) withLimits(host federation.Host) federation.Host {
	adopt := host.Adopt
	host.RoomBytes = n.broker.RoomBytes
	host.Adopt = func(tx *store.Tx, lanes federation.Lanes, t *topology.Topology, part *topology.Part) {
		adopt(tx, lanes, t, part)
		n.limits.topology = t.Limits(lanes.Site())
		n.applyLimits(tx)
	}
	return host
}

// SetLimit changes a limit at once, and returns when that is on disk. It outlasts restarts, and overrides
// the settings and the topology until it is set to "default". The name and value are as in a [[limit]]
// entry, such as "disk" and "2GiB". An empty vhost means the node as a whole, and "*" each vhost.
func (n *Node) SetLimit(ctx context.Context, vhost, name, value string) error {
	_, known := broker.ResourceNamed(name)
	reset, key := known && value == "default", limitPrefix+name+"/"+vhost
	limit, err := topology.ParseLimit(vhost, name, value)
	if err == nil {
		err = n.checkVhost(vhost)
	}
	if err != nil && !reset {
		return err
	}
	synced := make(chan struct{})
	n.store.Update(func(tx *store.Tx) {
		if reset {
			tx.Delete(key)
		} else {
			tx.Put(key, strconv.AppendFloat(nil, limit.Value, 'g', -1, 64))
		}
		n.applyLimits(tx)
		tx.AfterSync(func(*store.Tx) { close(synced) })
	})
	n.config.Logger.Info("a limit was changed", "vhost", vhost, "limit", name, "value", value)
	select {
	case <-synced:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the limit applies, but is not yet on disk: %w", ctx.Err())
	case <-n.done:
		return errors.New("the node has stopped")
	}
}

func (n *Node) limitRoutes() []httpapi.Route {
	return []httpapi.Route{httpapi.NewRoute("PUT /api/v1/limits", auth.Admin, httpapi.JSON(func(r *http.Request) (any, error) {
		var request struct {
			Vhost string `json:"vhost"`
			Name  string `json:"name"`
			Value string `json:"value"`
		}
		if err := httpapi.ReadJSON(r, &request); err != nil {
			return nil, err
		}
		return struct{}{}, n.SetLimit(r.Context(), request.Vhost, request.Name, request.Value)
	}))}
}

func (n *Node) reportLimits(tx *store.Tx, self string, problem raise) (all []LimitStatus) {
	for _, u := range n.broker.Usages(tx) {
		name, of := u.Resource.String(), self
		_, source := n.limits.find(u.Vhost, name)
		all = append(all, LimitStatus{Vhost: u.Vhost, Name: name, Used: u.Used, Limit: u.Limit, Source: source, Reached: u.Reached, Hits: u.Hits})
		if u.Vhost != "" {
			of = fmt.Sprintf("vhost %q", u.Vhost)
		}
		limit, subject := strconv.FormatFloat(u.Limit, 'f', -1, 64), federation.Subject{Vhost: u.Vhost, Name: name}
		if u.Reached {
			problem("limit-reached", "%s has reached its %s limit of %s, so clients wait or are refused; raise it, or find who uses it up", of, name, limit).Subject = subject
		} else if u.Used >= nearShare*u.Limit {
			problem("limit-near", "%s uses %.0f of its %s limit of %s", of, u.Used, name, limit).Subject = subject
		}
	}
	return all
}
