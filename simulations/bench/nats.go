package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/nats-io/nats.go/jetstream"
)

const natsConfig = `server_name: %[1]s
listen: %[2]q
max_pending: 512MB
write_deadline: "2m"
jetstream { domain: %[1]s, store_dir: %[3]q, sync_interval: %[4]q }
leafnodes { %[5]s }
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
		hub, err := r.startNATS(r.hub, syncInterval, fmt.Sprintf("listen: %q, compression: %s", leafAddress, compression))
		if err != nil {
			return nil, err
		}
		edge, err := r.startNATS(r.edge, syncInterval, fmt.Sprintf(`remotes: [{url: "nats-leaf://%s", compression: %s, first_info_timeout: "10s"}]`, leafAddress, compression))
		if err != nil {
			return nil, err
		}
		return []contender{{name: name, fsync: o.fsync, route: natsRoute(edge, hub)}}, r.declareStreams(edge, hub, stream)
	}}
}

// natsServer is a running nats-server.
type natsServer struct {
	end
	process *process
	port    int
}

func (r *rig) startNATS(at end, syncInterval, leafSettings string) (natsServer, error) {
	server := natsServer{end: at, port: r.port()}
	dir, err := r.folder("nats")
	if err != nil {
		return server, err
	}
	configPath := filepath.Join(dir, "nats.conf")
	if err := os.WriteFile(configPath, fmt.Appendf(nil, natsConfig, at.name, local(server.port), dir, syncInterval, leafSettings), 0o600); err != nil {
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
