package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/simulations/internal/load"
	"github.com/ferrymq/ferry/topology"
)

const (
	routingKey    = "sensor.reading"
	ferryTopology = `network = "bench"
site.hub.address = %q
site.edge = {}

[[exchange]]
name = "events"
type = "topic"

[[queue]]
name = "inbox"
at = "hub"
bind = [{ exchange = "events", key = "#" }]

[[federation]]
exchange = "events"
from = "edge"
to = "hub"
`
)

// ferrySite is a site's folder, on default settings but for its ports.
type ferrySite struct {
	end
	dir      string
	amqpPort int
}

// ferry is the broker with each fsync taking at least the given time.
func ferry(fsync time.Duration) broker {
	name := "Ferry"
	if fsync > 0 {
		name = fmt.Sprintf("Ferry, fsync of %v", fsync)
	}
	return ferryWith(name, ferryTopology, fsync)
}

// ferryWith takes a topology like ferryTopology.
func ferryWith(name, format string, fsync time.Duration) broker {
	return broker{name: name, start: func(r *rig) ([]contender, error) {
		edge, hub, err := r.initNetwork(format)
		if err != nil {
			return nil, err
		}
		for _, site := range []ferrySite{hub, edge} {
			p, err := r.startSite(site, fsync)
			if err == nil {
				err = r.awaitListener(p, site.end, site.amqpPort)
			}
			if err != nil {
				return nil, err
			}
		}
		return amqpContenders(name, edge.amqp(edge.amqpPort), "events", hub.amqp(hub.amqpPort), "inbox"), nil
	}}
}

// amqpContenders is one route through brokers that fsync: first with the lean client, then with amqp091-go.
func amqpContenders(name string, from load.Endpoint, exchange string, to load.Endpoint, queue string) []contender {
	return []contender{
		{name: name, fsync: true, route: load.AMQP(from, exchange, routingKey, to, queue)},
		{name: name + ", amqp091-go", fsync: true, library: true, route: libraryRoute(from, exchange, to, queue)},
	}
}

func (r *rig) initFerry() (edge, hub ferrySite, err error) { return r.initNetwork(ferryTopology) }

// initNetwork takes a topology with a verb for the hub's address.
func (r *rig) initNetwork(format string) (edge, hub ferrySite, err error) {
	dir, err := r.folder("ferry")
	if err != nil {
		return edge, hub, err
	}
	network, problems := topology.Parse("bench.toml", fmt.Appendf(nil, format, r.hub.address(r.port())))
	if network == nil {
		return edge, hub, fmt.Errorf("topology: %v", problems)
	}
	if _, err := federation.Init(network, dir); err != nil {
		return edge, hub, err
	}
	edge, hub = ferrySite{r.edge, filepath.Join(dir, "edge"), r.port()}, ferrySite{r.hub, filepath.Join(dir, "hub"), r.port()}
	return edge, hub, errors.Join(r.configure(edge, r.port()), r.configure(hub, r.port()))
}

func (r *rig) configure(site ferrySite, httpPort int) error {
	settings := fmt.Appendf(nil, "amqp = %q\nhttp = %q\nmqtt = %q\n", local(site.amqpPort), local(httpPort), local(r.port()))
	return os.WriteFile(filepath.Join(site.dir, "node.toml"), settings, 0o600)
}

// startSite runs the ferry program, or this one in its place if the site needs a slow disk or a profiler.
func (r *rig) startSite(site ferrySite, fsync time.Duration) (*process, error) {
	if fsync == 0 && r.profileDir == "" {
		return r.spawn(site.end, "Ferry", nil, r.ferryProgram, "run", site.dir)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	profile := ""
	if r.profileDir != "" {
		profile = filepath.Join(r.profileDir, fmt.Sprintf("%s-%s-%s.prof", r.row, filepath.Base(filepath.Dir(site.dir)), site.name))
	}
	p, err := r.spawn(site.end, "Ferry", nil, self, "site", "-fsync", fsync.String(), "-profile", profile, site.dir)
	if err == nil {
		p.gentle = profile != ""
	}
	return p, err
}
