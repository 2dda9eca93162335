package broker

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// A request from another site has its reply_to rewritten as "amq.reply.SITE/SEAL/QUEUE". Only
// this site can make the seal, so a client can answer what it was asked and reach no other queue.
const (
	sealKeyName = "broker/reply-key"
	sealBytes   = 10
	// noSeal marks the address of a request whose sender had no right to the queue that it names.
	noSeal = "-"
)

// seal makes the key when it is first needed, in the record of the request that needs it.
func (b *Broker) seal(tx *store.Tx, vhost string, address message.SiteAddress) string {
	key, ok := tx.Get(sealKeyName)
	if !ok {
		key = []byte(rand.Text())
		tx.Put(sealKeyName, key)
	}
	mac := hmac.New(sha256.New, key)
	mac.Write(message.AppendNames(nil, vhost, address.Site, address.Queue))
	return hex.EncodeToString(mac.Sum(nil)[:sealBytes])
}

func (r *Plan) sealed(address message.SiteAddress) bool { return r.vhost.sealed(r.Tx, address) }

func (v *vhost) sealed(tx *store.Tx, address message.SiteAddress) bool {
	return hmac.Equal([]byte(address.Seal), []byte(v.broker.seal(tx, v.name, address)))
}

// AddressReplies makes replies to an arriving message go back to the site that asked, which is its origin unless it says otherwise.
func (b *Broker) AddressReplies(tx *store.Tx, vhost string, m *message.Message, origin string) {
	if !props.HasReplyTo(m.Properties) {
		return
	}
	properties, err := props.Decode(m.Properties)
	if err != nil || properties.ReplyTo == "" {
		return
	}
	address, passedOn := message.ParseSiteAddress(properties.ReplyTo)
	if !passedOn {
		address = message.SiteAddress{Site: origin, Queue: properties.ReplyTo}
	}
	asked := message.AskersReplyTo(&properties)
	// A name that only looks like a digest gets one too, or its replies could reach the queue that the digest stands for.
	mimics := strings.HasPrefix(asked, message.ShortReplyPrefix) && (!passedOn || asked != address.Queue)
	if address.Queue = asked; mimics || !fitsWhenSealed(address) {
		if exchange, _ := message.ReplyTarget(asked); exchange != "" && !m.Unanswerable {
			return // its reply goes through that exchange, and needs no site
		}
		address.Queue, properties.Headers = rememberReplyTo(tx, asked), properties.Headers.Set(message.LongReplyToHeader, asked)
	}
	if address.Seal = noSeal; !m.Unanswerable {
		address.Seal = b.seal(tx, vhost, address)
	}
	if properties.ReplyTo = address.String(); len(properties.ReplyTo) <= maxAddressBytes {
		m.Properties = properties.Append(nil)
	}
}

// sealLocalReply gives a request from this site a sealed address too, for a consumer that may answer no other kind.
// Only the delivered copy changes.
func (v *vhost) sealLocalReply(tx *store.Tx, m *message.Message) {
	if !props.HasReplyTo(m.Properties) {
		return
	}
	if summary, err := props.Scan(m.Properties); err == nil && !message.IsReplyAddress(string(summary.ReplyTo)) {
		v.broker.AddressReplies(tx, v.name, m, v.broker.site)
	}
}

// mayBeAnswered reports whether a client has a right to the reply address that it gives.
// Otherwise it could have any queue written to, by asking a question.
func (c *rights) mayBeAnswered(r *Plan) bool {
	if address, passedOn := message.ParseSiteAddress(string(r.ReplyTo)); passedOn {
		return r.sealed(address)
	}
	if c.permit.Allows == nil {
		return true
	}
	if exchange, key := message.ReplyTarget(string(r.ReplyTo)); exchange != "" {
		return c.mayReach(exchange, key) || c.mayListen(exchange, key) == nil
	}
	return c.allowed(Read, string(r.ReplyTo)) || c.allowed(Write, defaultExchangeName)
}
