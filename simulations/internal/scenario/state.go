package scenario

import (
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// MQTTExchange is where the simulated nodes put MQTT's topics.
const MQTTExchange = "amq.topic"

// State has the clients that make the state which sites share.
type State struct {
	Bindings  []Binding
	Retainers []Retainer
	Devices   []Device
	Watched   map[oracle.Place][]string // by exchange, the keys of the retained values that can reach it
}

// Binding is a client that binds a durable queue of its own during its window, and consumes it throughout.
type Binding struct {
	Window
	Exchange oracle.Place
	Key      string
}

// Retainer is a client that sets and clears retained values.
type Retainer struct {
	Window
	Keys     []*oracle.Publish
	Interval time.Duration
	Clears   float64 // the share of its publishes that clear
	TTL      time.Duration
}

// Device is an MQTT client with a lasting session and a retained will. It goes on to its next site when its connection ends.
type Device struct {
	Name       string
	Stops      []*oracle.Publish // of its status, at each of its sites
	Key        string            // what it subscribes to, as a binding key
	Start      time.Duration
	Stay, Away time.Duration // it stays until its connection breaks if Stay is zero
}
