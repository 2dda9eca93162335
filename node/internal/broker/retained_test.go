package broker

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

func (p *peer) retain(key, body string, pairs ...any) {
	p.t.Helper()
	p.send(body, append([]any{"exchange", "amq.topic", "key", key, message.HeaderRetain, true}, pairs...)...)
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
		var values int64
		s.store.Update(func(tx *store.Tx) { values, _ = retained.Size(tx, DefaultVhost) })
		equal(t, "values on disk", values, 5)
		sleep(100 * 24 * time.Hour)
		s.retains("gone", "")
		var tombstones int
		s.store.Update(func(tx *store.Tx) { tombstones = s.client.vhost.Retained(tx).Tombstones() })
		equal(t, "tombstones, which outlast any absence", tombstones, 2)
		s.refused(s.publish(t.Context(), []Publication{letter("x", message.HeaderRetain, true)}), "default exchange")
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
		const count = 2*quota.StepMessages + 1
		var letters []Publication
		for i := range count {
			letters = append(letters, letter("v", "exchange", "amq.topic", "key", fmt.Sprint("k.", i), message.HeaderRetain, true, "expiration", "60000"))
		}
		s.post(letters...)
		s.declare(routing.QueueSpec{})
		sleep(40 * time.Second)
		s.ok(s.client.QueueRetained(t.Context(), "amq.topic", "k.*", "q", func(m *message.Message) bool { return m.Key != "k.7" }))
		equal(t, "queued", s.status("q").Ready, count-1)
		sleep(21 * time.Second)
		equal(t, "left after their time", s.status("q").Ready, 0)
	})
}

// restore offers a value as another site would, and reports whether the key must be sent again.
func (s *site) restore(body string, revision retained.Revision) (resend bool) {
	s.broker.store.Update(func(tx *store.Tx) {
		msg := letter(body, "exchange", "amq.topic", "key", "k").Message
		msg.Path = message.AppendNames(nil, revision.Site, "here")
		r := must(s.broker.Vhosts.Route(tx, DefaultVhost, msg, tx.Now()))
		r.Revision = revision
		resend = r.Restore(tx) != nil
	})
	return resend
}

func TestTheHighestRevisionWinsWhateverTheClock(t *testing.T) {
	withSite(t, func(s *site) {
		const future = 1 << 60
		s.restore("b's", retained.Revision{Number: future, Site: "b"})
		s.restore("a's", retained.Revision{Number: future, Site: "a"})
		s.restart()
		s.restore("a's", retained.Revision{Number: future, Site: "a"})
		s.retains("k", "k=b's")

		s.store.Update(func(tx *store.Tx) { s.broker.Vhosts.SetSite(tx, "here") })
		s.retain("k", "")
		s.restore("late", retained.Revision{Number: future, Site: "z"})
		s.retains("k", "")

		s.retain("k", "since the wipe")
		equal(t, "to be sent again", s.restore("before the wipe", retained.Revision{Number: future + 100, Site: "here"}), true)
		s.restore("older than that", retained.Revision{Number: future + 50, Site: "z"})
		s.retains("k", "k=since the wipe")

		s.restart()
		s.restore("since the backup", retained.Revision{Number: future + 200, Site: "here"})
		s.retains("k", "k=since the backup")
		s.retain("k", "before the snapshot")
		s.store.Update(s.broker.Vhosts.Retention.Disown)
		s.restore("since the snapshot", retained.Revision{Number: future + 300, Site: "here"})
		s.retains("k", "k=since the snapshot")
	})
}

func TestAFullShelfRefusesNewKeysOnly(t *testing.T) {
	if testing.Short() {
		t.Skip("it retains a quarter of a million values")
	}
	withSite(t, func(s *site) {
		letters := make([]Publication, retained.MaxRetained)
		for i := range letters {
			letters[i].Message = message.Message{Exchange: "amq.topic", Key: fmt.Sprintf("%06d", i), Retain: true, Properties: []byte{0, 0}, Body: []byte("v")}
		}
		s.post(letters...)
		p := s.confirming()
		p.retain("new", "v")
		p.hears("nack:1")
		p.retain("000001", "replaced")
		p.hears("ack:2")
		s.restore("from afar", retained.Revision{Number: 1, Site: "b"})
		unretained := func() (count int64) {
			s.store.Update(func(tx *store.Tx) { _, count = s.broker.Vhosts.Retention.Counts(tx) })
			return count
		}
		equal(t, "not retained", unretained(), 1)
		fetched := func() (count int) {
			s.store.Update(func(tx *store.Tx) { s.broker.Vhosts.Retention.FetchAwaited(tx, func(*vhosts.Plan) { count++ }) })
			return count
		}
		equal(t, "fetched without room", fetched(), 0)
		p.retain("000002", "")
		equal(t, "not retained, once there is room", unretained(), 0)
		equal(t, "fetched with room", fetched(), 1)
		equal(t, "fetched twice", fetched(), 0)
		p.retain("new", "v")
		p.hears("ack:4")
		p.retain("000003", "brief", "expiration", "60000")
		s.restore("again", retained.Revision{Number: 2, Site: "b"})
		equal(t, "not retained anew", unretained(), 1)
		sleep(2 * time.Minute)
		equal(t, "not retained, once a value has expired", unretained(), 0)
	})
}

// QueueRetained is RetainedFeed.Queue, but waits for room.
func (c *Client) QueueRetained(ctx context.Context, exchange, pattern, queueName string, edit func(*message.Message) bool) error {
	return c.copyRetained(ctx, &retainedCopy{exchange: exchange, pattern: pattern, queue: queueName, edit: edit}, func(string) {})
}
