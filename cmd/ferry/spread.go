package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

const spreadPollInterval = 100 * time.Millisecond

// spread is who has a version, as far as one node knows.
type spread struct {
	version federation.TopologyStatus
	sites   []federation.SiteStatus
	lacking []string
}

// spreadOf goes by the version's own list of sites: one that the status leaves out lacks it. A revoked site is not waited for.
func spreadOf(version federation.Version, status node.Status) spread {
	s := spread{version: federation.TopologyStatus{Version: version.Number, Hash: version.Hash}}
	for _, declared := range version.Topology.Sites() {
		site := federation.SiteStatus{Name: declared.Name, State: "unknown"}
		if i := slices.IndexFunc(status.Sites, func(known federation.SiteStatus) bool { return known.Name == declared.Name }); i >= 0 {
			site = status.Sites[i]
		}
		s.sites = append(s.sites, site)
		revoked := slices.ContainsFunc(status.Problems, func(p federation.Problem) bool { return p.Code == "site-revoked" && p.Site == site.Name })
		if !revoked && (site.TopologyVersion != version.Number || isRival(site, s.version)) {
			s.lacking = append(s.lacking, site.Name)
		}
	}
	return s
}

func awaitSpread(command *cobra.Command, api *apiClient, version federation.Version, most time.Duration) (seen spread, err error) {
	deadline, reported := time.Now().Add(most), -1
	for poll := time.Tick(spreadPollInterval); ; <-poll {
		status, err := api.status(command.Context())
		if err != nil {
			return seen, err
		}
		seen = spreadOf(version, status)
		if have := len(seen.sites) - len(seen.lacking); have != reported {
			fmt.Fprintf(command.ErrOrStderr(), "version %d is at %d of %s\n", version.Number, have, counted(len(seen.sites), "site"))
			reported = have
		}
		switch {
		case status.Topology != seen.version:
			return seen, fmt.Errorf("another version, number %d, has replaced this one; compare them with 'ferry plan'", status.Topology.Version)
		case len(seen.lacking) == 0:
			return seen, nil
		case time.Now().After(deadline):
			return seen, fmt.Errorf("version %d has not reached %s within %s; it will when they connect, with no need to apply it again",
				version.Number, counted(len(seen.lacking), "site"), most)
		}
	}
}

func (s spread) print(out io.Writer) {
	rows := newTable("SITE", "VERSION", "STATE")
	for _, site := range s.sites {
		rows.add(site.Name, versionOf(site, s.version), site.State)
	}
	rows.print(out, "\n")
}
