package broker

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"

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

type replyAddress struct{ site, seal, queue string }

func parseReplyAddress(text string) (address replyAddress, ok bool) {
	if text, ok = strings.CutPrefix(text, siteReplyPrefix); ok {
		address.site, text, _ = strings.Cut(text, "/")
		address.seal, address.queue, _ = strings.Cut(text, "/")
	}
	return address, ok
}

func (a replyAddress) String() string { return siteReplyPrefix + a.site + "/" + a.seal + "/" + a.queue }

// AskersReplyTo gives a reply_to as its sender wrote it.
func AskersReplyTo(replyTo string) string {
	if address, ok := parseReplyAddress(replyTo); ok {
		return address.queue
	}
	return replyTo
}

// seal makes the key when it is first needed, in the record of the request that needs it.
func (b *Broker) seal(tx *store.Tx, vhost string, address replyAddress) string {
	key, ok := tx.Get(sealKeyName)
	if !ok {
		key = []byte(rand.Text())
		tx.Put(sealKeyName, key)
	}
	mac := hmac.New(sha256.New, key)
	mac.Write(AppendNames(nil, vhost, address.site, address.queue))
	return hex.EncodeToString(mac.Sum(nil)[:sealBytes])
}

func (r *Routing) sealed(address replyAddress) bool { return r.vhost.sealed(r.Tx, address) }

func (v *vhost) sealed(tx *store.Tx, address replyAddress) bool {
	return hmac.Equal([]byte(address.seal), []byte(v.broker.seal(tx, v.name, address)))
}

// AddressReplies makes replies to an arriving message go back to the site that asked, which is its origin unless it says otherwise.
func (b *Broker) AddressReplies(tx *store.Tx, vhost string, m *Message, origin string) {
	if !props.HasReplyTo(m.Properties) {
		return
	}
	properties, err := props.Decode(m.Properties)
	if err != nil || properties.ReplyTo == "" {
		return
	}
	address, passedOn := parseReplyAddress(properties.ReplyTo)
	if !passedOn {
		address = replyAddress{site: origin, queue: properties.ReplyTo}
	}
	if address.seal = noSeal; !m.unanswerable {
		address.seal = b.seal(tx, vhost, address)
	}
	if properties.ReplyTo = address.String(); len(properties.ReplyTo) <= maxAddressBytes {
		m.Properties = properties.Append(nil)
	}
}

// mayBeAnswered reports whether a client has a right to the reply address that it gives.
// Otherwise it could have any queue written to, by asking a question.
func (c *Client) mayBeAnswered(r *Routing) bool {
	if address, passedOn := parseReplyAddress(string(r.replyTo)); passedOn {
		return r.sealed(address)
	}
	if c.permit.Allows == nil {
		return true
	}
	if exchange, key := ReplyTarget(string(r.replyTo)); exchange != "" {
		return c.mayReach(exchange, key) || c.mayListen(exchange, key) == nil
	}
	return c.allowed(Read, string(r.replyTo)) || c.allowed(Write, defaultExchangeName)
}
