package broker

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func (p *peer) retain(key, body string, pairs ...any) {
	p.t.Helper()
	p.send(body, append([]any{"exchange", "amq.topic", "key", key, headerRetain, true}, pairs...)...)
}

func (p *peer) retains(pattern, want string) {
	p.t.Helper()
	var words []string
	for value, err := range p.client.Retained("amq.topic", pattern) {
		p.ok(err)
		words = append(words, value.Message.Key+"="+string(value.Message.Body))
	}
	equal(p.t, "retained under "+pattern, strings.Join(words, " "), want)
}

func TestRetainedValuesAreSetMatchedClearedAndKept(t *testing.T) {
	withSite(t, func(s *site) {
		for _, key := range []string{"b.x", "a", "a.x", "a.x.y", "ab", "gone"} {
			s.retain(key, "1")
		}
		s.retain("a.x", "2")
		s.retain("gone", "")
		s.retain("brief", "1", "expiration", "60000")
		s.send("not retained", "exchange", "amq.topic", "key", "a")
		for range 2 {
			s.retains("#", "a=1 a.x=2 a.x.y=1 ab=1 b.x=1 brief=1")
			s.retains("a.#", "a=1 a.x=2 a.x.y=1")
			s.retains("*.x", "a.x=2 b.x=1")
			s.retains("a", "a=1")
			s.restart()
		}
		sleep(time.Minute)
		s.retains("brief", "")
		equal(t, "values on disk", s.broker.vhosts[DefaultVhost].shelf.values.Len(), 5)
		sleep(tombstoneLife)
		s.retains("gone", "")
		equal(t, "keys in memory", len(s.broker.vhosts[DefaultVhost].shelf.slots), 5)
		s.refused(s.Publish(t.Context(), []Publication{letter("x", headerRetain, true)}), "default exchange")
	})
}

func TestARetainedValueIsConfirmedOnlyFromDisk(t *testing.T) {
	withSite(t, func(s *site) {
		p := s.confirming()
		p.retain("k", "safe")
		p.hears("ack:1")
		s.disk.hold()
		p.retain("k", "unsafe")
		p.hears("")
		s.crash()
		s.retains("k", "k=safe")
	})
}

func TestRetainedValuesAreQueuedInStepsWithTheirExpiry(t *testing.T) {
	withSite(t, func(s *site) {
		const count = 2*dropsPerStep + 1
		var letters []Publication
		for i := range count {
			letters = append(letters, letter("v", "exchange", "amq.topic", "key", fmt.Sprint("k.", i), headerRetain, true, "expiration", "60000"))
		}
		s.post(letters...)
		s.declare(QueueSpec{})
		sleep(40 * time.Second)
		s.ok(s.client.QueueRetained(t.Context(), "amq.topic", "k.*", "q", func(m *Message) bool { return m.Key != "k.7" }))
		equal(t, "queued", s.status("q").Ready, count-1)
		sleep(21 * time.Second)
		equal(t, "left after their time", s.status("q").Ready, 0)
	})
}
