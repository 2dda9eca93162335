package check

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
)

// history answers questions about what befell the sites during a run. It knows nothing of where messages should go, and changes nothing.
type history struct {
	*journal.Journal
	ending Ending
}

func (h *history) describe(id int) string {
	m := &h.Messages[id]
	to := fmt.Sprintf("exchange %q with key %q", m.Publish.Exchange, m.Publish.Key)
	if m.Publish.Shovel != "" {
		to = fmt.Sprintf("the lane of %q, as an output with key %q", m.Publish.Shovel, m.Publish.Key)
	} else if m.Publish.Exchange == "" {
		to = fmt.Sprintf("queue %q", m.Publish.Key)
	}
	return fmt.Sprintf("message %d (sent at %v from %s to %s)", id, m.Sent.Round(time.Millisecond), m.Publish.Site, to)
}

func (h *history) describeArrival(a *journal.Arrival) string {
	return fmt.Sprintf("%s reached %v at %v", h.describe(a.Message), a.Place, a.At.Round(time.Millisecond))
}
