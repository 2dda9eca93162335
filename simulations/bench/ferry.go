package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime/pprof"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/leanamqp"
	"github.com/ferrymq/ferry/topology"
)

// profiledSiteArgument makes this program run a site in place of ferry, under the profiler.
const profiledSiteArgument = "profiled-site"

const ferryTopology = `network = "bench"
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

type ferryPipeline struct {
	*leanamqp.Publisher
	*leanamqp.Consumer
}

// startFerry runs two sites on default settings: each confirm follows an fsync.
func startFerry(ctx context.Context, r *run) (pipeline, error) {
	addresses, err := freeAddresses(3)
	if err != nil {
		return nil, err
	}
	network, problems := topology.Parse("bench.toml", fmt.Appendf(nil, ferryTopology, addresses[2]))
	if network == nil {
		return nil, fmt.Errorf("topology: %v", problems)
	}
	if _, err := federation.Init(network, r.dir); err != nil {
		return nil, err
	}
	hub, err := r.startSite(ctx, "hub", addresses[0])
	if err != nil {
		return nil, err
	}
	edge, err := r.startSite(ctx, "edge", addresses[1])
	if err != nil {
		return nil, err
	}
	consumer, err := leanamqp.NewConsumer(hub, "inbox", uint16(r.window), uint16(r.ackEvery()))
	if err != nil {
		return nil, err
	}
	publisher, err := leanamqp.NewPublisher(edge, "events", "sensor.reading", r.window)
	return ferryPipeline{publisher, consumer}, err
}

// startSite returns a client's socket to the new site, which closes when ctx ends.
func (r *run) startSite(ctx context.Context, site, amqpAddress string) (net.Conn, error) {
	dir := filepath.Join(r.dir, site)
	if err := os.WriteFile(filepath.Join(dir, "node.toml"), fmt.Appendf(nil, "amqp = %q\nhttp = \"off\"\n", amqpAddress), 0o600); err != nil {
		return nil, err
	}
	program, arguments := r.ferryProgram, []string{"run", dir}
	if r.profileDir != "" {
		self, err := os.Executable()
		if err := errors.Join(err, os.MkdirAll(r.profileDir, 0o755)); err != nil {
			return nil, err
		}
		profile := filepath.Join(r.profileDir, fmt.Sprintf("%s-%dB-round%d.prof", site, r.sizeBytes, r.round))
		program, arguments = self, []string{profiledSiteArgument, dir, profile}
	}
	if err := r.spawn(site, program, arguments...); err != nil {
		return nil, err
	}
	socket, err := whenReady(ctx, func() (net.Conn, error) { return net.Dial("tcp", amqpAddress) })
	if err == nil {
		context.AfterFunc(ctx, func() { socket.Close() })
	}
	return socket, err
}

func runProfiledSite(ctx context.Context, dir, profilePath string) error {
	config, err := node.LoadConfig(dir)
	if err != nil {
		return err
	}
	profile, err := os.Create(profilePath)
	if err != nil {
		return err
	}
	defer profile.Close()
	if err := pprof.StartCPUProfile(profile); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	site, err := node.Start(config)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-site.Done():
	}
	return site.Close()
}
