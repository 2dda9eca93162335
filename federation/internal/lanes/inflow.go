package lanes

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

const (
	inflowBuckets = 16
	// A span in which fewer buckets than this were filled gives no steady rate.
	fewBuckets = 3
)

// inflow counts the messages that joined an outbox in each of the last few seconds that had any, oldest first.
// The messages themselves cannot say: they may be older than their place in it, or skipped already.
type inflow []inflowBucket

type inflowBucket struct {
	at       time.Duration
	messages uint64
}

// raiseTop lets a flow be sent up to a position, and counts the messages that this adds.
func (f *flow) raiseTop(tx *store.Tx, position uint64) {
	if position > f.top {
		f.box.inflow.add(tx.Now(), position/wire.Stride-f.top/wire.Stride)
		f.top = position
	}
}

func (in *inflow) add(now time.Duration, messages uint64) {
	switch n := len(*in); {
	case messages == 0:
	case n > 0 && now-(*in)[n-1].at < time.Second:
		(*in)[n-1].messages += messages
	default:
		*in = append(slices.Delete(*in, 0, max(n+1-inflowBuckets, 0)), inflowBucket{now, messages})
	}
}

func (in inflow) messages() (sum float64) {
	for _, bucket := range in {
		sum += float64(bucket.messages)
	}
	return sum
}

func (in inflow) rate(now, span time.Duration) (perSecond float64) {
	recent := in
	for len(recent) > 0 && now-recent[0].at > span {
		recent = recent[1:]
	}
	if len(recent) < fewBuckets && len(in) >= fewBuckets {
		var gaps []time.Duration
		for i, bucket := range in[1:] {
			gaps = append(gaps, bucket.at-in[i].at)
		}
		slices.Sort(gaps)
		if usual, last := gaps[(len(gaps)-1)/2], in[len(in)-1].at; now-last < 2*usual && usual*fewBuckets > span {
			return in[1:].messages() / (last - in[0].at).Seconds()
		}
	}
	return recent.messages() / span.Seconds()
}

// FillRate is the messages a second that have joined an outbox in the last span, which is at most 15 s.
// A slower trickle keeps its rate until it has paused for twice as long as usual.
func (e *Engine) FillRate(tx *store.Tx, o OutboxID, span time.Duration) (perSecond float64) {
	if box := e.findOutbox(o); box != nil {
		return box.inflow.rate(tx.Now(), span)
	}
	return 0
}
