package message

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/ferrymq/ferry/node/internal/props"
)

// A reply address that names an exchange is spelt as STOMP spells a destination.
const (
	topicAddressPrefix    = "/topic/"
	exchangeAddressPrefix = "/exchange/"
	topicExchange         = "amq.topic"
)

// ReplyAddress is the reply_to of a request whose answer is to be published with this exchange and key.
func ReplyAddress(exchange, key string) string {
	switch exchange {
	case "":
		return key
	case topicExchange:
		return topicAddressPrefix + key
	}
	return exchangeAddressPrefix + exchange + "/" + key
}

// ReplyTarget reads a ReplyAddress, even one that has come from another site. The exchange is "" if it names a queue.
func ReplyTarget(address string) (exchange, key string) {
	local := address
	if remote, ok := ParseSiteAddress(address); ok {
		local = remote.Queue
	}
	if key, ok := strings.CutPrefix(local, topicAddressPrefix); ok {
		return topicExchange, key
	}
	if rest, ok := strings.CutPrefix(local, exchangeAddressPrefix); ok {
		if exchange, key, _ = strings.Cut(rest, "/"); exchange != "" {
			return exchange, key
		}
	}
	return "", address
}

// SiteAddress is the reply_to of a request from another site: "amq.reply.SITE/SEAL/QUEUE".
type SiteAddress struct{ Site, Seal, Queue string }

// ParseSiteAddress reports false for any other kind of address.
func ParseSiteAddress(text string) (address SiteAddress, ok bool) {
	if text, ok = strings.CutPrefix(text, SiteReplyPrefix); ok {
		address.Site, text, _ = strings.Cut(text, "/")
		address.Seal, address.Queue, _ = strings.Cut(text, "/")
	}
	return address, ok
}

func (a SiteAddress) String() string { return SiteReplyPrefix + a.Site + "/" + a.Seal + "/" + a.Queue }

// AskersReplyTo gives a reply_to as its sender wrote it.
func AskersReplyTo(p *props.Properties) string {
	address, ok := ParseSiteAddress(p.ReplyTo)
	if !ok {
		return p.ReplyTo
	}
	if whole, _ := p.Field(LongReplyToHeader).(string); whole != "" && ShortenReplyTo(whole) == address.Queue {
		return whole
	}
	return address.Queue
}

const (
	// LongReplyToHeader keeps a reply_to that is too long for a SiteAddress.
	LongReplyToHeader = "x-ferry-reply-to"
	// ShortReplyPrefix starts the digest that stands for it there.
	ShortReplyPrefix = "~long-"
)

// ShortenReplyTo gives the digest of a long reply_to.
func ShortenReplyTo(name string) string {
	sum := sha256.Sum256([]byte(name))
	return ShortReplyPrefix + hex.EncodeToString(sum[:16])
}

// SiteReplyPrefix starts the reply_to of a request from another site.
const SiteReplyPrefix = "amq.reply."

// IsReplyAddress reports whether a routing key may stand for another site, or for another exchange.
func IsReplyAddress(key string) bool {
	return strings.HasPrefix(key, SiteReplyPrefix) || strings.HasPrefix(key, topicAddressPrefix) || strings.HasPrefix(key, exchangeAddressPrefix)
}
