package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/store"
)

const askNodePatience = 5 * time.Second

// patient is what the checks share of one site.
type patient struct {
	dir      string
	config   node.Config
	settings error

	examiner *federation.Examiner // nil for a stand-alone broker, or with a fault in identity
	identity error

	running bool
	status  *node.Status // of the running node, if it answered
	doubt   error        // why the topology in force is not known

	reaches []federation.Reach
	tried   bool
	socket  error
}

func newPatient(ctx context.Context, dir string, o nodeOptions) *patient {
	p := &patient{dir: dir}
	p.config, p.settings = node.LoadConfig(dir)
	for _, setting := range runSettings {
		if value := os.Getenv("FERRY_" + strings.ToUpper(setting.name)); value != "" {
			p.settings = errors.Join(p.settings, p.config.Set(setting.name, value))
		}
	}
	data := filepath.Join(dir, dataFolder)
	if p.examiner, p.identity = federation.NewExaminer(dir); p.examiner != nil {
		p.doubt = p.examiner.ReadStore(data)
	} else {
		_, p.doubt = store.Peek(data)
	}
	switch p.running = errors.Is(p.doubt, store.ErrLocked); {
	case p.running && p.examiner != nil:
		p.doubt = p.askNode(ctx, o)
	case p.running || errors.Is(p.doubt, fs.ErrNotExist):
		p.doubt = nil
	}
	return p
}

// askNode learns from the running node what its locked store would have said.
func (p *patient) askNode(ctx context.Context, o nodeOptions) error {
	ctx, cancel := context.WithTimeout(ctx, askNodePatience)
	defer cancel()
	target := cmp.Or(o.node, os.Getenv("FERRY_NODE"))
	if host, port, err := net.SplitHostPort(p.config.HTTP); target == "" && err == nil {
		if host == "" || net.ParseIP(host).IsUnspecified() {
			host = "127.0.0.1"
		}
		target = net.JoinHostPort(host, port)
	} else if target == "" && p.config.HTTP == "off" {
		return errors.New(`its "http" is off; give its HTTPS address with --node`)
	}
	api, err := newAPIClient(nodeURL(target), o.login)
	if err != nil {
		return err
	}
	var status node.Status
	if err := api.get(ctx, "status", url.Values{"scope": {"local"}}, &status); err != nil {
		return err
	}
	if name := p.examiner.Site().Name; status.Site != name {
		return fmt.Errorf("site %s answers at %s, not %s; name the node's HTTP address with --node", status.Site, api.base, name)
	}
	p.status = &status
	addresses := map[string][]string{}
	for _, site := range status.Sites {
		addresses[site.Name] = []string{site.Address}
	}
	var versions struct{ Current []byte }
	if status.Topology.Version > 0 {
		err = api.get(ctx, "topology", nil, &versions)
	}
	return errors.Join(err, p.examiner.Learn(versions.Current, addresses))
}

// add notes a finding, and makes the verdict no better than that.
func (d *diagnosis) add(verdict, format string, args ...any) {
	order, text := []string{"", verdictSkipped, verdictOK, verdictWarning, verdictFailed}, fmt.Sprintf(format, args...)
	if slices.Index(order, verdict) > slices.Index(order, d.Verdict) {
		d.Verdict, d.Summary, text = verdict, text, d.Summary
	}
	if text != "" {
		d.Details = append(d.Details, text)
	}
}

func (p *patient) checkSettings(context.Context, string) (d diagnosis) {
	if p.settings == nil {
		d.add(verdictOK, "node.toml and the FERRY_* variables hold no mistake")
	} else {
		for line := range strings.SplitSeq(p.settings.Error(), "\n") {
			d.add(verdictFailed, "%s", line)
		}
	}
	if p.doubt != nil && p.examiner != nil {
		d.add(verdictWarning, "the topology in force is not known, so no neighbour is tried: %v", p.doubt)
	}
	return d
}

// isAbsent reports whether the folder holds nothing of a site or of a stand-alone broker.
func (p *patient) isAbsent() bool {
	_, err := os.Stat(filepath.Join(p.dir, "node.toml"))
	return errors.Is(p.identity, fs.ErrNotExist) && errors.Is(err, fs.ErrNotExist) && p.dataOrSiteFolder() == p.dir
}

func reportNoSite(_ context.Context, dir string) (d diagnosis) {
	full, _ := filepath.Abs(dir)
	d.add(verdictFailed, "there is no site in %s; name a site's folder from 'ferry init', or a stand-alone broker's %s", cmp.Or(full, dir), standaloneDir)
	return d
}
