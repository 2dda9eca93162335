package quota

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/message"
)

// Resource is something of which a node, and each of its vhosts, has a limited amount.
type Resource int

// The resources. Memory, Disk and MessageSize are in bytes, and the rates in messages a second.
const (
	Memory Resource = iota
	Disk
	MessageSize
	Connections
	Channels
	Consumers
	Sessions
	Queues
	Exchanges
	Bindings
	PublishRate
	DeliverRate
	resources
)

var resourceNames = [resources]string{
	"memory", "disk", "message_size", "connections", "channels", "consumers", "sessions", "queues", "exchanges", "bindings", "publish_rate", "deliver_rate",
}

// String is the resource's key in a [[limit]] entry.
func (r Resource) String() string { return resourceNames[r] }

// Limits holds a limit for each resource. Zero leaves it to the default.
type Limits [resources]float64

var defaultLimits = Limits{
	Memory: 1 << 30, MessageSize: message.MaxBodyBytes, Connections: 100_000, Channels: 200_000, Consumers: 500_000,
	Sessions: 200_000, Queues: 200_000, Exchanges: 100_000, Bindings: 1_000_000,
}

// ResourceNamed finds a resource by its key.
func ResourceNamed(name string) (Resource, bool) {
	at := slices.Index(resourceNames[:], name)
	return Resource(at), at >= 0
}

// DefaultLimit is the node's limit where none is set. Zero means none.
func DefaultLimit(r Resource) float64 { return defaultLimits[r] }

// Usage is one limit, and how much of it is used.
type Usage struct {
	Vhost       string // empty for the node
	Resource    Resource
	Used, Limit float64
	Reached     bool
	Hits        int64 // how often it has held something back
}
