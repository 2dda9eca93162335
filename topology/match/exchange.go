package match

import (
	"maps"
	"slices"
)

// The types of exchange.
const (
	DirectType  = "direct"
	FanoutType  = "fanout"
	TopicType   = "topic"
	HeadersType = "headers"
	HashType    = "x-consistent-hash"
	RandomType  = "x-local-random"
)

// ExchangeTypes lists the types that a topology or a client may declare.
func ExchangeTypes() []string {
	return []string{DirectType, FanoutType, TopicType, HeadersType, HashType, RandomType}
}

var standardExchanges = map[string]string{
	"amq.direct": DirectType, "amq.fanout": FanoutType, "amq.topic": TopicType, "amq.headers": HeadersType, "amq.match": HeadersType,
}

// StandardExchanges names the exchanges that every vhost has, in order.
func StandardExchanges() []string { return slices.Sorted(maps.Keys(standardExchanges)) }

// StandardType gives the type of an exchange that every vhost has, or "".
func StandardType(name string) string { return standardExchanges[name] }

// IgnoresKeys reports whether a type of exchange pays no heed to a binding's key.
func IgnoresKeys(exchangeType string) bool {
	return exchangeType == FanoutType || exchangeType == HeadersType || exchangeType == RandomType
}

// Key reports whether a binding's key lets a message's key through a type of exchange.
func Key(exchangeType, bound, key string) bool {
	switch exchangeType {
	case DirectType:
		return bound == key
	case TopicType:
		return Topic(bound, key)
	}
	return true
}
