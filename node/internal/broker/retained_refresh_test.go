package broker

import (
	"testing"

	"github.com/ferrymq/ferry/store"
)

// following binds the queue "state" with a request for retained values, and "q" without one.
func (s *site) following() {
	s.listening()
	s.declare(QueueSpec{Name: "state"})
	binding := BindingSpec{Source: "amq.topic", Target: "state", Key: "#"}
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
				s.placeValue(tx, "older", Revision{1, "b"}, false)
				s.placeValue(tx, "old", Revision{3, "b"}, false)
			})
			s.holds("q", winner+" older old")
			events := s.holds("state", winner+" older old "+winner)
			equal(t, "a loser is flagged as retained", events[2].Message.Retain, false)
			equal(t, "the copy's mark", header(events[3], HeaderRetained), true)
		})
	}
}

func TestNoCopyFollowsAMessageThatWins(t *testing.T) {
	withSite(t, func(s *site) {
		s.following()
		s.retain("k", "first")
		s.broker.store.Update(func(tx *store.Tx) {
			s.placeValue(tx, "old", Revision{1, "b"}, false)
			s.placeValue(tx, "newest", Revision{1 << 60, "b"}, false)
		})
		s.restore("newest", Revision{1 << 60, "b"})
		s.holds("state", "first old newest")
	})
}

func TestAValueThatComesWithoutItsMessageReachesThoseWhoAskedForValues(t *testing.T) {
	withSite(t, func(s *site) {
		s.following()
		s.restore("", Revision{1, "b"})
		s.restore("set", Revision{3, "b"})
		s.restore("", Revision{5, "b"})
		s.holds("state", "set ")
		s.holds("q", "")
	})
}

func TestASubscribersCopyWaitsForRoomOnTheDisk(t *testing.T) {
	withSite(t, func(s *site) {
		s.following()
		s.setFull(true)
		s.restore("set", Revision{1, "b"})
		equal(t, "copies on a full disk", s.status("state").Ready, 0)
		s.setFull(false)
		s.holds("state", "set")
	})
}
