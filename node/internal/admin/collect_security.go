package admin

import (
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store"
)

// certificateNotice is how long before a certificate's end the status warns of it.
const certificateNotice = 7 * 24 * time.Hour

// firstPlausibleYear matches the store, which counts no downtime from a clock before it.
const firstPlausibleYear = 2000

func (c *collector) addCertificate() {
	if c.site.Certificate == nil {
		return
	}
	expires, fault := c.site.Certificate.Health()
	if fault != nil {
		c.Raise(status.CertificateUnusable, "the TLS listeners keep their old certificate, because the new files cannot be used: %v", fault)
	}
	if time.Until(expires) < certificateNotice {
		c.Raise(status.CertificateExpiring, "the TLS certificate is valid until %s; replace its files, which needs no restart", expires.UTC().Format(time.RFC3339))
	}
}

func (c *collector) addIssuer() {
	if c.site.Issuer == nil {
		return
	}
	switch keys, fault := c.site.Issuer.Health(); {
	case fault == nil:
	case keys == 0:
		c.Raise(status.TokenKeysMissing, "no token can log in until the issuer's keys have been fetched once: %v", fault)
	default:
		c.Raise(status.TokenKeysStale, "tokens are checked against the keys last fetched, because newer ones cannot be had: %v", fault)
	}
}

// addTrust adds what is wrong with this site's key and clock, and with what other sites have sent.
func (c *collector) addTrust() {
	if now := c.site.Store.WallClock().UTC(); now.Year() < firstPlausibleYear {
		c.Raise(status.ClockUnset, "the clock of %s says %s; messages still flow, but tokens are refused and downtime does not age them", c.Self(), now.Format(time.DateOnly))
	}
	if c.site.Forwarder == nil {
		return
	}
	for _, path := range federation.ExposedKeys(c.site.Dir) {
		c.Raise(status.KeysExposed, "other users of the machine that runs %s may read %s", c.Site, path).Name = path
	}
	for _, d := range c.site.Member.Doubts() {
		if d.Peer == c.Site {
			c.Raise(status.SignatureMissing, "%s has copies of messages from %s that it cannot prove, so they wait for that site; if it is gone for good, remove it from the topology, and they will be parked", c.Site, d.Site).Peer = d.Site
			continue
		}
		cause := "a site on that path runs an older release, or a relay has changed them"
		if d.Site == d.Peer {
			cause = d.Site + " runs an older release"
		}
		p := c.Raise(status.SignatureMissing, "messages or receipts of %s reach %s from %s without a valid signature, so the messages wait: %s", d.Site, c.Site, d.Peer, cause)
		p.Site, p.Peer = d.Peer, d.Site
	}
	c.site.Store.Update(func(tx *store.Tx) {
		for _, r := range c.site.Forwarder.Refused(tx) {
			c.Raise(status.MessagesRefused, "%s has sent %s what no rule allows, last on lane %.80q: %s parked; signals and retained values ignored: %d",
				r.Origin, c.Site, r.Lane, status.Counted(r.Messages, "message"), r.Signals).Site = r.Origin
		}
	})
}
