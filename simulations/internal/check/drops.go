package check

import (
	"sort"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// envelopeBytes is the most that the broker may count for a message besides its body and headers.
const envelopeBytes = 256

// offers lists the messages that may have entered a stop that can drop, in the order sent.
type offers struct {
	ids        []int
	totalBytes []int64 // running
	publishers map[int]bool
	byKey      map[string][]int
	origins    map[string]bool
	heldBack   bool // a transaction enters some later than they were sent
}

func (c *checker) offer(id int) {
	message, state := &c.Messages[id], &c.messages[id]
	size := int64(message.Size + len(message.Publish.Key) + envelopeBytes)
	for name, value := range message.Publish.Fields {
		text, _ := value.(string)
		size += int64(len(name) + len(text) + 10)
	}
	for _, stop := range state.forecast.dropping {
		o := c.offers[nameOf(stop)]
		if o == nil {
			o = &offers{totalBytes: []int64{0}, byKey: map[string][]int{}, origins: map[string]bool{}, publishers: map[int]bool{}}
			c.offers[nameOf(stop)] = o
		}
		if len(o.ids) > 0 && o.ids[len(o.ids)-1] == id {
			continue
		}
		o.ids, o.totalBytes = append(o.ids, id), append(o.totalBytes, o.totalBytes[len(o.ids)]+size)
		o.origins[message.Publish.Site], o.heldBack = true, o.heldBack || state.inTransaction
		o.publishers[message.Publisher] = true
		if stop.Limits.KeepLatest && !message.Nacked {
			o.byKey[message.Publish.Key] = append(o.byKey[message.Publish.Key], id)
		}
	}
}

// dropRule names the rule that lets a stop give up this very message by the given time, if any does.
func (c *checker) dropRule(id int, stop oracle.Stop, by time.Duration) string {
	message, limits := &c.Messages[id], stop.Limits
	if rule := c.consumersRule(id, stop, by); rule != "" {
		return rule
	}
	if limits.MaxAge > 0 && by-message.Sent >= limits.MaxAge-time.Millisecond {
		if stop.Lane == "" && !c.Options(stop.Queue).Stream {
			return "ttl"
		}
		return "max_age"
	}
	o := c.offers[nameOf(stop)]
	if o == nil {
		return ""
	}
	if same := o.byKey[message.Publish.Key]; limits.KeepLatest {
		if next := sort.SearchInts(same, id+1); next < len(same) && c.Messages[same[next]].Sent <= by {
			return "keep latest"
		}
	}
	// Only newer messages can push this one out, but among several origins any may have arrived later.
	first := 0
	if len(o.origins) == 1 && !limits.AnyOrder && (!o.heldBack || len(o.publishers) <= 1) {
		first = sort.Search(len(o.ids), func(i int) bool { return c.Messages[o.ids[i]].Sent >= message.Sent })
	}
	end := sort.Search(len(o.ids), func(i int) bool { return c.Messages[o.ids[i]].Sent > by })
	if limits.DropOldest && (limits.HoldsNothing || limits.MaxLength > 0 && int64(end-first) > limits.MaxLength ||
		limits.MaxBytes > 0 && o.totalBytes[end]-o.totalBytes[first] > limits.MaxBytes) {
		return "drop-oldest"
	}
	return ""
}
