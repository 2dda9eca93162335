package session

import (
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

func inStore(t *testing.T, test func(*store.Tx)) {
	log, err := store.Open(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	log.Update(test)
	if err := log.Close(); err != nil {
		t.Error(err)
	}
}

func TestSessionIsLoadedWithItsPartsAndForgottenWithThem(t *testing.T) {
	t.Parallel()
	inStore(t, func(tx *store.Tx) {
		s := &Session{Vhost: "/", Name: "a/1", Durable: true, Lifetime: time.Hour, LeftAt: time.Second}
		s.Will = &Will{Message: message.Message{Key: "gone"}, Delay: time.Minute}
		s.Save(tx, nil)
		s.Subscribe(tx, Subscription{Name: "k/#", Exchange: "x", Pattern: "k.#", Lossy: true, Options: 5})
		s.Receive(tx, 7)
		s.Receive(tx, 8)
		s.Release(tx, 8)
		for _, sent := range []PacketID{{ID: 1, Position: 30}, {ID: 2, Position: 10}, {ID: 3, Position: 20}} {
			s.Send(tx, sent)
		}
		s.Complete(tx, 3)

		all, err := Load(tx)
		got := all[s.StoreName()]
		switch {
		case err != nil || got == nil:
			t.Errorf("loaded %v: %v", all, err)
			return
		case got.Connected || got.Lifetime != s.Lifetime || got.LeftAt != s.LeftAt || got.Will.Message.Key != "gone" || got.Will.Delay != time.Minute:
			t.Errorf("loaded %+v", got)
		case !slices.Equal(got.Subscriptions(), s.Subscriptions()) || !got.HasReceived(7) || got.HasReceived(8):
			t.Errorf("loaded the parts %+v", got)
		case !slices.Equal(got.Sent(), []PacketID{{ID: 2, Position: 10}, {ID: 1, Position: 30}}):
			t.Errorf("loaded the packet ids %v", got.Sent())
		}
		if got.Forget(tx); len(tx.Keys("broker/")) > 0 {
			t.Errorf("it left %q behind", tx.Keys("broker/"))
		}
	})
}

func TestOverlappingSubscriptionsGetTheStrongerPromise(t *testing.T) {
	t.Parallel()
	var s Session // one that does not last stores nothing
	s.Subscribe(nil, Subscription{Name: "all", Pattern: "#", Lossy: true, SkipsOwn: true})
	s.Subscribe(nil, Subscription{Name: "alarms", Pattern: "alarm.*"})
	s.Subscribe(nil, Subscription{Name: "shared", Pattern: "#", Shared: "workers"})
	for key, strong := range map[string]bool{"alarm.fire": true, "reading": false} {
		skipped, wanted := s.SkipsOwn(key)
		if kept := s.MustKeep(&message.Message{Key: key, Persistent: true}); kept != strong || !skipped || wanted != strong {
			t.Errorf("%s: kept %v, skipped %v, wanted %v", key, kept, skipped, wanted)
		}
	}
}

func TestLateWillsKeepTheirOrderWithinABound(t *testing.T) {
	t.Parallel()
	var late LateWills
	var published []int
	room := false
	offer := func(number, bytes int) bool {
		return late.Offer(nil, &Will{Message: message.Message{Body: make([]byte, bytes)}}, func(*store.Tx) bool {
			if room {
				published = append(published, number)
			}
			return room
		})
	}
	if !offer(1, maxLateWillBytes/2) || offer(2, maxLateWillBytes/2) {
		t.Error("the bound lets in one large will, and not two")
	}
	room = true
	offer(3, 1)
	if late.Retry(nil); !slices.Equal(published, []int{1, 3}) {
		t.Errorf("published %v", published)
	}
}
