// Package replyto makes and checks the addresses by which a reply finds its way back to the site that asked.
// It owns the site's sealing key and the long names that it remembers, both of which are in the store.
//
// A request from another site has its reply_to rewritten as "amq.reply.SITE/SEAL/QUEUE". Only
// this site can make the seal, so a client can answer what it was asked and reach no other queue.
package replyto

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

const (
	maxAddressBytes = 255
	sealKeyName     = "broker/reply-key"
	sealBytes       = 10
	// noSeal marks the address of a request whose sender had no right to the queue that it names.
	noSeal = "-"
)

// Seal gives the seal for an address. It makes the key when it is first needed, in the record of the request that needs it.
func Seal(tx *store.Tx, vhost string, address message.SiteAddress) string {
	key, ok := tx.Get(sealKeyName)
	if !ok {
		key = []byte(rand.Text())
		tx.Put(sealKeyName, key)
	}
	mac := hmac.New(sha256.New, key)
	mac.Write(message.AppendNames(nil, vhost, address.Site, address.Queue))
	return hex.EncodeToString(mac.Sum(nil)[:sealBytes])
}

// Sealed reports whether an address has this site's seal.
func Sealed(tx *store.Tx, vhost string, address message.SiteAddress) bool {
	return hmac.Equal([]byte(address.Seal), []byte(Seal(tx, vhost, address)))
}

// Address makes replies to an arriving message go back to the site that asked, which is its origin unless it says otherwise.
func Address(tx *store.Tx, vhost string, m *message.Message, origin string) {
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
		address.Seal = Seal(tx, vhost, address)
	}
	if properties.ReplyTo = address.String(); len(properties.ReplyTo) <= maxAddressBytes {
		m.Properties = properties.Append(nil)
	}
}
