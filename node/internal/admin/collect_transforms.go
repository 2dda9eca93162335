package admin

import (
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store"
)

func (c *collector) addTransforms(tx *store.Tx) {
	if c.site.Forwarder == nil {
		return
	}
	for _, t := range c.site.Forwarder.Transforms().Statuses(tx) {
		c.Transforms = append(c.Transforms, t)
		subject, waiting := federation.Subject{Lane: t.Shovel}, status.Counted(t.Waiting, "message")
		switch t.State {
		case status.TransformIsPaused:
			c.Raise(status.TransformPaused, "shovel %q is paused, with %s waiting, because %s died inside its jq program", t.Shovel, waiting, c.Self()).Subject = subject
		case status.TransformIsStuck:
			c.Raise(status.TransformPaused, "shovel %q is held up, with %s waiting, by a step of its jq program that does not end", t.Shovel, waiting).Subject = subject
		}
	}
}

// countTransformed adds to the audit what became of messages before they reached a lane.
func (s *Site) countTransformed(tx *store.Tx, kept *federation.Kept) {
	if s.Forwarder == nil {
		return
	}
	for _, t := range s.Forwarder.Transforms().Statuses(tx) {
		kept.Filtered, kept.Merged = kept.Filtered+t.Filtered, kept.Merged+t.Merged
		kept.TransformWaiting, kept.TransformDropped = kept.TransformWaiting+t.Waiting, kept.TransformDropped+t.Dropped
	}
}
