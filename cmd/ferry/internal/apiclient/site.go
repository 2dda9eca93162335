package apiclient

import (
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node"
)

// ownStatusTimeout is short, because there is a report to fall back on.
const ownStatusTimeout = 4 * time.Second

// At returns a client whose calls the node passes on to a site that it manages. With no site, they stay at the node.
func (c *Client) At(site string) *Client {
	there := *c
	there.site = site
	return &there
}

func (c *Client) sitePath() string {
	if c.site == "" {
		return ""
	}
	return "sites/" + url.PathEscape(c.site)
}

// SiteStatus returns a site's own whole status, if the node manages it, the caller is an admin and the site answers.
// Otherwise it returns the node's status with that site's report, which any monitor may read and which outlasts an outage.
func (c *Client) SiteStatus(ctx context.Context, site string) (status node.Status, err error) {
	var managed struct{ Sites []string }
	if c.Get(ctx, "managed", nil, &managed) == nil && slices.Contains(managed.Sites, site) {
		asking, cancel := context.WithTimeout(ctx, ownStatusTimeout)
		defer cancel()
		if own, err := c.At(site).LocalStatus(asking); err == nil {
			return own, nil
		}
	}
	err = c.Get(ctx, "status", url.Values{"site": {site}}, &status)
	return status, err
}
