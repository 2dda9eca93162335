package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

const pollInterval = 100 * time.Millisecond

// Progress says which sites have a version, as far as one node knows.
type Progress struct {
	Version federation.TopologyStatus
	Sites   []federation.SiteStatus
	Lacking []string

	awaited int
}

// progressOf checks each site that the version declares, or only some. One that the status omits lacks the version.
// A revoked site is not waited for, nor is one that has yet to join by invitation.
func progressOf(version federation.Version, only []string, status node.Status) Progress {
	s := Progress{Version: federation.TopologyStatus{Version: version.Number, Hash: version.Hash}}
	for _, declared := range version.Topology.Sites() {
		if only != nil && !slices.Contains(only, declared.Name) {
			continue
		}
		site := federation.SiteStatus{Name: declared.Name, State: "unknown"}
		if i := slices.IndexFunc(status.Sites, func(known federation.SiteStatus) bool { return known.Name == declared.Name }); i >= 0 {
			site = status.Sites[i]
		}
		s.Sites = append(s.Sites, site)
		revoked := slices.ContainsFunc(status.Problems, func(p federation.Problem) bool { return p.Code == "site-revoked" && p.Site == site.Name })
		invited := site.State == federation.NotInstalled && slices.Contains(version.Keyless, site.Name)
		if revoked || invited {
			continue
		}
		if s.awaited++; site.TopologyVersion != version.Number || Conflicts(site, s.Version) {
			s.Lacking = append(s.Lacking, site.Name)
		}
	}
	return s
}

// Wait polls the node until every site has the version, or only those named. It calls report whenever the count changes.
func (c *Change) Wait(ctx context.Context, timeout time.Duration, only []string, report func(have, total int)) (seen Progress, err error) {
	version := c.Version
	deadline, reported := time.Now().Add(timeout), -1
	for poll := time.Tick(pollInterval); ; <-poll {
		status, err := c.api.LocalStatus(ctx)
		if err != nil {
			return seen, err
		}
		seen = progressOf(version, only, status)
		if have := seen.awaited - len(seen.Lacking); have != reported {
			report(have, seen.awaited)
			reported = have
		}
		switch {
		case status.Topology != seen.Version:
			return seen, fmt.Errorf("another version, number %d, has replaced this one; compare them with 'ferry plan'", status.Topology.Version)
		case len(seen.Lacking) == 0:
			return seen, nil
		case time.Now().After(deadline):
			return seen, fmt.Errorf("version %d has not reached %s within %s; it will when they connect, with no need to apply it again",
				version.Number, output.Count(len(seen.Lacking), "site"), timeout)
		}
	}
}

// Conflicts reports whether a site has a different version with the same number as ours.
func Conflicts(site federation.SiteStatus, ours federation.TopologyStatus) bool {
	return site.TopologyVersion == ours.Version && site.TopologyHash != "" && site.TopologyHash != ours.Hash
}
