package runner

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/journal"
)

const clonePoll = 250 * time.Millisecond

// watchClone notes until when a second node had a link, as it may once the first has lost one.
// What it was given meanwhile is gone with it, as after a wipe. A clone that is kept out excuses nothing.
func (r *run) watchClone(ctx context.Context, original, twin *site) {
	span, linked := journal.Span{Site: twin.name, From: r.journal.Now()}, false
	for running := true; running; {
		running = bubble.Sleep(ctx, clonePoll)
		if linked {
			span.To = r.journal.Now()
		}
		was, node := linked, twin.serving()
		linked = running && node != nil && slices.ContainsFunc(node.Status().Links, func(link federation.LinkStatus) bool { return link.State == "up" })
		if linked && !was {
			r.changeFaults(func() { original.change(func() { original.linkedClones++ }) })
		} else if was && !linked {
			r.changeFaults(func() { original.change(func() { original.linkedClones-- }) })
		}
	}
	if span.To > 0 {
		r.journal.Write(func(time.Duration) {
			r.journal.Clones = append(r.journal.Clones, span)
			r.journal.Wipes = append(r.journal.Wipes, journal.Span{Site: span.Site, From: span.To, To: span.To})
		})
	}
}
