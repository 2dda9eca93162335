package rollout

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

// typeChangeTimeout bounds the wait for one site to have a version and report on it.
const typeChangeTimeout = 10 * time.Second

// ConfirmQueueTypes fails if a queue at one of the sites was in use, and so could not become a stream or stop being one.
// It calls unverified for each site that could not be asked.
func (c *Change) ConfirmQueueTypes(ctx context.Context, unverified func(site string)) error {
	var pending []string
	for _, site := range c.typeChanges {
		status, current, err := statusSince(ctx, c.api, c.Version, site)
		if err != nil {
			return err
		}
		if !current {
			unverified(site)
			continue
		}
		for _, p := range status.Problems {
			if p.Code == "queue-type-pending" && p.Site == site {
				pending = append(pending, fmt.Sprintf("at %s, %s", site, p.Message))
			}
		}
	}
	if len(pending) > 0 {
		return fmt.Errorf("version %d is not in full effect: %s; there is no need to apply it again", c.Version.Number, strings.Join(pending, "; "))
	}
	return nil
}

// statusSince gives a status with a report that the site made while it had the version, and whether it got one.
func statusSince(ctx context.Context, api *apiclient.Client, version federation.Version, name string) (status node.Status, current bool, err error) {
	var adopted time.Time
	for poll, deadline := time.Tick(pollInterval), time.Now().Add(typeChangeTimeout); time.Now().Before(deadline); <-poll {
		asked := time.Now()
		status = node.Status{}
		if err := api.Get(ctx, "status", url.Values{"site": {name}}, &status); err != nil || status.Site == name {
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
