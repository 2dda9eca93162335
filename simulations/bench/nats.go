package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const natsConfig = `server_name: %[1]s
listen: %[2]q
max_pending: 512MB
write_deadline: "2m"
jetstream { domain: %[6]s, store_dir: %[3]q, sync_interval: %[4]q }
%[5]s
`

// natsOptions choose among nats-server's settings. The zero value is its default: it writes, and syncs minutes later.
type natsOptions struct {
	async    bool // acknowledge before even writing
	fsync    bool
	compress bool
}

// natsLeaf is a leaf node whose file stream a stream at the hub sources. Each choice favours NATS:
// no TLS, no message IDs to deduplicate, and nothing is ever deleted.
func natsLeaf(o natsOptions) broker {
	name, syncInterval, compression := "NATS", "2m", "off"
	stream := jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.>"}, Storage: jetstream.FileStorage}
	if o.async {
		name, stream.PersistMode = name+" async", jetstream.AsyncPersistMode
	}
	if o.fsync {
		name, syncInterval = name+" sync always", "always"
	}
	if o.compress {
		name, compression = name+" s2_fast", "s2_fast"
	}
	return broker{name, peerNATS, func(r *rig) ([]contender, error) {
		leafAddress := r.hub.address(r.port())
		hub, err := r.startNATS(r.hub, r.hub.name, syncInterval, fmt.Sprintf("leafnodes { listen: %q, compression: %s }", leafAddress, compression))
		if err != nil {
			return nil, err
		}
		edge, err := r.startNATS(r.edge, r.edge.name, syncInterval, fmt.Sprintf(`leafnodes { remotes: [{url: "nats-leaf://%s", compression: %s, first_info_timeout: "10s"}] }`, leafAddress, compression))
		if err != nil {
			return nil, err
		}
		return []contender{{name: name, fsync: o.fsync, route: natsRoute(edge, hub)}}, r.declareStreams(edge, hub, stream)
	}}
}

// natsCluster is three servers with a file stream on all of them, and the default sync interval.
func natsCluster() broker {
	const name = "NATS, nats.go"
	return broker{name, peerNATS, func(r *rig) ([]contender, error) {
		routes := []string{local(r.port()), local(r.port()), local(r.port())}
		var servers []natsServer
		for i, at := range replicaEnds() {
			server, err := r.startNATS(at, "hub", "2m", fmt.Sprintf(`cluster { name: hub, listen: %q, routes: ["nats://%s", "nats://%s"] }`, routes[i], routes[(i+1)%3], routes[(i+2)%3]))
			if err != nil {
				return nil, err
			}
			servers = append(servers, server)
		}
		client, err := servers[0].connect(r.ctx)
		if err != nil {
			return nil, err
		}
		defer client.Conn().Close()
		var leader int
		err = r.whenReady(servers[0].process, func() error {
			// A request that comes before the servers have elected a leader gets no answer.
			ctx, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			stream, err := client.CreateStream(ctx, jetstream.StreamConfig{Name: "INBOX", Subjects: []string{"events.>"}, Storage: jetstream.FileStorage, Replicas: len(servers)})
			if err != nil {
				return err
			}
			cluster := stream.CachedInfo().Cluster
			if leader = slices.IndexFunc(servers, func(s natsServer) bool { return cluster != nil && s.name == cluster.Leader }); leader < 0 {
				return errors.New("the stream has no leader")
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		return []contender{{name: name, route: natsRoute(servers[leader], servers[leader])}}, nil
	}}
}

// natsServer is a running nats-server.
type natsServer struct {
	end
	process *process
	port    int
}

func (r *rig) startNATS(at end, domain, syncInterval, peerSettings string) (natsServer, error) {
	server := natsServer{end: at, port: r.port()}
	dir, err := r.folder("nats")
	if err != nil {
		return server, err
	}
	configPath := filepath.Join(dir, "nats.conf")
	if err := os.WriteFile(configPath, fmt.Appendf(nil, natsConfig, at.name, local(server.port), dir, syncInterval, peerSettings, domain), 0o600); err != nil {
		return server, err
	}
	if server.process, err = r.spawn(at, "NATS", nil, r.natsProgram, "-c", configPath); err != nil {
		return server, err
	}
	return server, r.awaitListener(server.process, at, server.port)
}

func (r *rig) declareStreams(edge, hub natsServer, stream jetstream.StreamConfig) error {
	atEdge, err := edge.connect(r.ctx)
	if err != nil {
		return err
	}
	defer atEdge.Conn().Close()
	atHub, err := hub.connect(r.ctx)
	if err != nil {
		return err
	}
	defer atHub.Conn().Close()
	if _, err := atEdge.CreateStream(r.ctx, stream); err != nil {
		return err
	}

	// A source declared before the leaf link is up waits about 40 s for its next try.
	edgeFromHub, err := jetstream.NewWithDomain(atHub.Conn(), "edge")
	if err != nil {
		return err
	}
	if err := r.whenReady(edge.process, func() error { _, err := edgeFromHub.Stream(r.ctx, "EVENTS"); return err }); err != nil {
		return err
	}
	stream.Name, stream.Subjects, stream.Sources = "INBOX", nil, []*jetstream.StreamSource{{Name: "EVENTS", Domain: "edge"}}
	_, err = atHub.CreateStream(r.ctx, stream)
	return err
}
