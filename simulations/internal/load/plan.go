// Package load publishes numbered messages, consumes them, checks that each came once, whole and in order,
// and measures rate and latency. "ferry bench" and the comparison with other brokers both run on it.
package load

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

const maxClients = 1000

// Route connects clients to the two ends of a path. Their calls must return once ctx has ended; Close comes later.
type Route struct {
	Publisher func(ctx context.Context, window int) (Publisher, error)
	Consumer  func(ctx context.Context, window int) (Consumer, error)
}

// Publisher sends persistent messages, and keeps at most a window of them unconfirmed.
type Publisher interface {
	// Publish may gather bodies for one write. It does not keep the slice.
	Publish(body []byte) error
	// Push sends what was gathered.
	Push() error
	// Flush waits until everything is confirmed.
	Flush() error
	Close()
}

// Consumer receives and acknowledges.
type Consumer interface {
	// Next returns a body that is valid until the next call. Only that call lets it be acknowledged.
	Next() ([]byte, error)
	// Close first sends the acknowledgements that are due.
	Close()
}

// AckEvery is how many messages one acknowledgement covers, whatever the broker.
func AckEvery(window int) int { return max(1, window/8) }

// Plan is one run. After the warm-up it lasts for Count messages, or else for Duration, or else until During returns.
type Plan struct {
	SizeBytes             int
	Random                bool // incompressible bodies, not JSON
	Projected             bool // JSON arrives with only its first field and its last
	Publishers, Consumers int
	Window                int     // for each client
	PerSecond             float64 // of all publishers together; 0 means as many as arrive

	WarmUp   time.Duration
	Count    int64
	Duration time.Duration
	During   func(ctx context.Context, arrived func() int64) error

	// Without PerSecond, publishers stay ahead of the consumers by MinAhead messages and what arrived in the last
	// Lead, up to MaxAhead. The path then always has a backlog, yet a slow one drains in seconds.
	Lead               time.Duration
	MinAhead, MaxAhead int64
	// Patience is how long nothing may happen before the missing messages count as lost.
	Patience time.Duration
}

// Check says what is wrong with a plan.
func (p Plan) Check() error {
	switch {
	case p.SizeBytes < minBodyBytes || p.SizeBytes > maxBodyBytes:
		return fmt.Errorf("the size is from %d to %d bytes", minBodyBytes, maxBodyBytes)
	case min(p.Publishers, p.Consumers) < 1 || max(p.Publishers, p.Consumers) > maxClients:
		return fmt.Errorf("there are from 1 to %d publishers, and as many consumers", maxClients)
	case p.Window < 1 || p.Window > math.MaxUint16:
		return fmt.Errorf("the window is from 1 to %d messages", math.MaxUint16)
	case p.PerSecond != 0 && !(p.PerSecond >= 0.01 && p.PerSecond <= 1e9):
		return errors.New("the rate is from 0.01 to 1e9 messages a second, or 0 for no limit")
	case p.Count < 0 || p.Duration < 0 || p.Count == 0 && p.Duration == 0 && p.During == nil:
		return errors.New("the count or the duration must be above zero")
	case p.WarmUp < 0:
		return errors.New("the warm-up cannot be negative")
	case p.Patience <= 0:
		return errors.New("the timeout must be above zero")
	}
	return nil
}
