// Package limits decides which value of each limit applies, and gives the result to the broker, which enforces it.
// A limit set by an operator overrides the node's settings, which override the topology. The operator's are kept in the store.
package limits

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/socket"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// keyPrefix starts the key of a limit that an operator has set. The limit's name, a slash and the vhost follow.
const keyPrefix = "node/limit/"

// Limits holds the limits of one node.
type Limits struct {
	store   *store.Store
	broker  *broker.Broker
	logger  *slog.Logger
	stopped <-chan struct{}

	topology, settings, operator []topology.Limit // guarded by the store's lock
}

// Load applies the limits of the node's settings, and those that an operator has set.
// A site may name vhosts that come with a later topology; a stand-alone broker may not.
func Load(data *store.Store, b *broker.Broker, logger *slog.Logger, stopped <-chan struct{}, settings []topology.Limit, standalone bool) (*Limits, error) {
	l := &Limits{store: data, broker: b, logger: logger, stopped: stopped, settings: settings}
	for _, each := range settings {
		if r, known := quota.ResourceNamed(each.Name); !known || !(each.Value > 0) || r == quota.MessageSize && each.Value > message.MaxBodyBytes {
			return nil, fmt.Errorf("there can be no limit %q of %v", each.Name, each.Value)
		}
		if err := l.checkVhost(each.Vhost); err != nil && standalone {
			return nil, fmt.Errorf("in the limit on %s: %w", each.Name, err)
		}
	}
	data.Update(l.apply)
	return l, nil
}

// Adopt replaces the limits that come from the topology.
func (l *Limits) Adopt(tx *store.Tx, limits []topology.Limit) {
	l.topology = limits
	l.apply(tx)
}

// Source says where a limit's value comes from: "default", "topology", "settings" or "operator".
func (l *Limits) Source(_ *store.Tx, vhost, name string) string {
	_, source := l.find(vhost, name)
	return source
}

// Set changes a limit at once, and returns when that is on disk. It outlasts restarts, and overrides
// the settings and the topology until it is set to "default". The name and value are as in a [[limit]]
// entry, such as "disk" and "2GiB". An empty vhost means the node as a whole, and "*" each vhost.
func (l *Limits) Set(ctx context.Context, vhost, name, value string) error {
	_, known := quota.ResourceNamed(name)
	reset, key := known && value == "default", keyPrefix+name+"/"+vhost
	limit, err := topology.ParseLimit(vhost, name, value)
	if err == nil {
		err = l.checkVhost(vhost)
	}
	if err != nil && !reset {
		return err
	}
	synced := make(chan struct{})
	l.store.Update(func(tx *store.Tx) {
		if reset {
			tx.Delete(key)
		} else {
			tx.Put(key, strconv.AppendFloat(nil, limit.Value, 'g', -1, 64))
		}
		l.apply(tx)
		tx.AfterSync(func(*store.Tx) { close(synced) })
	})
	l.logger.Info("a limit was changed", "vhost", vhost, "limit", name, "value", value)
	select {
	case <-synced:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the limit applies, but is not yet on disk: %w", ctx.Err())
	case <-l.stopped:
		return errors.New("the node has stopped")
	}
}

// find prefers, within a layer, the limit that names the vhost, and then the latest.
func (l *Limits) find(vhost, name string) (value float64, source string) {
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

func (l *Limits) of(vhost string) (limits quota.Limits) {
	for r := range limits {
		limits[r], _ = l.find(vhost, quota.Resource(r).String())
	}
	return limits
}

func (l *Limits) checkVhost(vhost string) error {
	if vhost != "" && vhost != topology.EachVhost && !l.broker.Inventory.HasVhost(vhost) {
		return auth.Refuse(auth.ErrNoVhost, "this node has no vhost %q", vhost)
	}
	return nil
}

func (l *Limits) apply(tx *store.Tx) {
	l.operator = nil
	for _, key := range tx.Keys(keyPrefix) {
		name, vhost, _ := strings.Cut(strings.TrimPrefix(key, keyPrefix), "/")
		text, _ := tx.Get(key)
		if value, err := strconv.ParseFloat(string(text), 64); err == nil {
			l.operator = append(l.operator, topology.Limit{Vhost: vhost, Name: name, Value: value})
		}
	}
	whole := l.of("")
	if whole[quota.Connections] == 0 { // clients must leave the store and the links some files
		files := socket.MaxFiles()
		whole[quota.Connections] = min(quota.DefaultLimit(quota.Connections), float64(max(files-files/8-64, 16)))
	}
	l.broker.SetLimits(tx, whole, l.of)
}
