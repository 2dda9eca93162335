package broker

import (
	"testing"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// following binds the queue "state" with a request for retained values, and "q" without one.
func (s *site) following() {
	s.listening()
	s.declare(routing.QueueSpec{Name: "state"})
	binding := routing.BindingSpec{Source: "amq.topic", Target: "state", Key: "#"}
	s.ok(s.client.Bind(binding))
	s.ok(new(RetainedFeed).Follow(s.t.Context(), s.client, binding))
}

func TestTheWinningValueFollowsMessagesThatLostToIt(t *testing.T) {
	for _, winner := range []string{"new", ""} {
		withSite(t, func(s *site) {
			s.following()
			s.restart()
			s.retain("k", winner)
			s.broker.store.Update(func(tx *store.Tx) {
				s.placeValue(tx, "older", retained.Revision{Number: 1, Site: "b"}, false)
				s.placeValue(tx, "old", retained.Revision{Number: 3, Site: "b"}, false)
			})
			s.holds("q", winner+" older old")
			events := s.holds("state", winner+" older old "+winner)
			equal(t, "a loser is flagged as retained", events[2].Message.Retain, false)
			equal(t, "the copy's mark", header(events[3], message.HeaderRetained), true)
		})
	}
}

func TestNoCopyFollowsAMessageThatWins(t *testing.T) {
	withSite(t, func(s *site) {
		s.following()
		s.retain("k", "first")
		s.broker.store.Update(func(tx *store.Tx) {
			s.placeValue(tx, "old", retained.Revision{Number: 1, Site: "b"}, false)
			s.placeValue(tx, "newest", retained.Revision{Number: 1 << 60, Site: "b"}, false)
		})
		s.restore("newest", retained.Revision{Number: 1 << 60, Site: "b"})
		s.holds("state", "first old newest")
	})
}

func TestAValueThatComesWithoutItsMessageReachesThoseWhoAskedForValues(t *testing.T) {
	withSite(t, func(s *site) {
		s.following()
		s.restore("", retained.Revision{Number: 1, Site: "b"})
		s.restore("set", retained.Revision{Number: 3, Site: "b"})
		s.restore("", retained.Revision{Number: 5, Site: "b"})
		s.holds("state", "set ")
		s.holds("q", "")
	})
}

func TestASubscribersCopyWaitsForRoomOnTheDisk(t *testing.T) {
	withSite(t, func(s *site) {
		s.following()
		s.setFull(true)
		s.restore("set", retained.Revision{Number: 1, Site: "b"})
		equal(t, "copies on a full disk", s.status("state").Ready, 0)
		s.setFull(false)
		s.holds("state", "set")
	})
}
