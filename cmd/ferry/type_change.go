package main

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

// typeChangeTimeout bounds the wait for one site to have a version and report on it.
const typeChangeTimeout = 10 * time.Second

// confirmTypeChanges fails if a queue at one of the sites was in use, and so could not become a stream or cease to be one.
func confirmTypeChanges(command *cobra.Command, api *apiClient, version federation.Version, sites []string) error {
	var pending []string
	for _, site := range sites {
		status, current, err := statusSince(command.Context(), api, version, site)
		if err != nil {
			return err
		}
		if !current {
			fmt.Fprintf(command.ErrOrStderr(), "warning: not verified at %s: a queue that is in use there keeps its old type, and 'ferry status' will say so\n", printable(site))
			continue
		}
		for _, p := range status.Problems {
			if p.Code == "queue-type-pending" && p.Site == site {
				pending = append(pending, fmt.Sprintf("at %s, %s", site, p.Message))
			}
		}
	}
	if len(pending) > 0 {
		return fmt.Errorf("version %d is not in full effect: %s; there is no need to apply it again", version.Number, strings.Join(pending, "; "))
	}
	return nil
}

// statusSince gives a status with a report that the site made while it had the version, and whether it got one.
func statusSince(ctx context.Context, api *apiClient, version federation.Version, name string) (status node.Status, current bool, err error) {
	var adopted time.Time
	for poll, deadline := time.Tick(spreadPollInterval), time.Now().Add(typeChangeTimeout); time.Now().Before(deadline); <-poll {
		asked := time.Now()
		status = node.Status{}
		if err := api.get(ctx, "status", url.Values{"site": {name}}, &status); err != nil || status.Site == name {
			return status, err == nil, err
		}
		at := slices.IndexFunc(status.Sites, func(site federation.SiteStatus) bool { return site.Name == name })
		if at < 0 || status.Sites[at].State != "alive" {
			break
		}
		switch site := status.Sites[at]; {
		case site.TopologyVersion < version.Number:
		case adopted.IsZero():
			adopted = time.Now()
		case site.Report != nil && site.Report.AgeSeconds <= asked.Sub(adopted).Seconds():
			return status, true, nil
		}
	}
	return status, false, nil
}
