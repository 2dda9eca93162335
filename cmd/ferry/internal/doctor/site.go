package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

const askNodeTimeout = 5 * time.Second

// siteState holds what the checks know about one site.
type siteState struct {
	dir         string
	config      node.Config
	settingsErr error

	examiner    *federation.Examiner // nil for a stand-alone broker, or if identityErr is set
	identityErr error
	replica     topology.Replica // has no name unless the folder is a replica's

	running     bool
	status      *node.Status // of the running node, if it answered
	topologyErr error        // why the topology in force is not known

	reaches   []federation.Reach
	tried     bool
	socketErr error
}

func loadSite(ctx context.Context, dir string, o Options) *siteState {
	s := &siteState{dir: dir}
	s.config, s.settingsErr = node.LoadConfig(dir)
	s.config.Dir = dir // even if the settings have mistakes
	for _, setting := range o.Settings {
		if value := os.Getenv("FERRY_" + strings.ToUpper(setting)); value != "" {
			s.settingsErr = errors.Join(s.settingsErr, s.config.Set(setting, value))
		}
	}
	data := s.config.DataDir()
	if s.examiner, s.identityErr = federation.NewExaminer(dir); s.examiner != nil {
		s.topologyErr, s.replica = s.examiner.ReadStore(data), node.ReplicaOf(dir)
	} else {
		_, s.topologyErr = store.Peek(data)
	}
	switch s.running = errors.Is(s.topologyErr, store.ErrLocked); {
	case s.running && s.examiner != nil:
		s.topologyErr = s.askNode(ctx, o)
	case s.running || errors.Is(s.topologyErr, fs.ErrNotExist):
		s.topologyErr = nil
	}
	return s
}

// askNode learns from the running node what its locked store would have said.
func (s *siteState) askNode(ctx context.Context, o Options) error {
	ctx, cancel := context.WithTimeout(ctx, askNodeTimeout)
	defer cancel()
	target := cmp.Or(o.Node, os.Getenv("FERRY_NODE"))
	if host, port, err := net.SplitHostPort(s.config.HTTP); target == "" && err == nil {
		if host == "" || net.ParseIP(host).IsUnspecified() {
			host = "127.0.0.1"
		}
		target = net.JoinHostPort(host, port)
	} else if target == "" && s.config.HTTP == "off" {
		return errors.New(`its "http" is off; give its HTTPS address with --node`)
	}
	api, err := apiclient.New(apiclient.NodeURL(target), o.Login)
	if err != nil {
		return err
	}
	status, err := api.LocalStatus(ctx)
	if err != nil {
		return err
	}
	if name := s.examiner.Site().Name; status.Site != name {
		return fmt.Errorf("site %s answers at %s, not %s; name the node's HTTP address with --node", status.Site, api.Base, name)
	}
	s.status = &status
	addresses := map[string][]string{}
	for _, site := range status.Sites {
		addresses[site.Name] = []string{site.Address}
	}
	var versions struct{ Current []byte }
	if status.Topology.Version > 0 && len(status.Sites) > 0 { // a replica without a leader lists no sites, and serves only its status
		err = api.Get(ctx, "topology", nil, &versions)
	}
	return errors.Join(err, s.examiner.Learn(versions.Current, addresses))
}

func (s *siteState) checkSettings(context.Context, string) (d Result) {
	if s.settingsErr == nil {
		d.add(verdictOK, "node.toml and the FERRY_* variables are valid")
	} else {
		for line := range strings.SplitSeq(s.settingsErr.Error(), "\n") {
			d.add(verdictFailed, "%s", line)
		}
	}
	if s.topologyErr != nil && s.examiner != nil {
		d.add(verdictWarning, "the current topology is not known, so no neighbour is checked: %v", s.topologyErr)
	}
	return d
}

// isAbsent reports whether the folder holds nothing of a site or of a stand-alone broker.
func (s *siteState) isAbsent() bool {
	_, err := os.Stat(filepath.Join(s.dir, "node.toml"))
	return errors.Is(s.identityErr, fs.ErrNotExist) && errors.Is(err, fs.ErrNotExist) && s.dataOrSiteFolder() == s.dir
}

func reportNoSite(_ context.Context, dir string) (d Result) {
	full, _ := filepath.Abs(dir)
	d.add(verdictFailed, "there is no site in %s; name a site's folder from 'ferry init', or a stand-alone broker's ferry-data", cmp.Or(full, dir))
	return d
}
