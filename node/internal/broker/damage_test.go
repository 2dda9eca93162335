package broker

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// rot changes a text in the log, once the store has let go of its own copy.
func (s *site) rot(text string) {
	sleep(time.Minute)
	path := filepath.Join(s.dir, "0000000001.log")
	content := must(os.ReadFile(path))
	content[bytes.Index(content, []byte(text))]++
	s.ok(os.WriteFile(path, content, 0o600))
}

func TestEveryKindOfReaderPassesADamagedMessage(t *testing.T) {
	for name, c := range map[string]struct {
		spec  routing.QueueSpec
		pairs []any
		read  func(s *site)
	}{
		"consumer": {read: func(s *site) { s.consumer(1000, ConsumerSpec{}).hears("a c") }},
		"selector": {pairs: []any{"n", 1}, read: func(s *site) { s.consumer(1000, selecting("n = 1")).hears("a c") }},
		"stream":   {spec: routing.QueueSpec{Type: new(routing.Stream)}, read: func(s *site) { s.reader(queue.Start{Offset: new(int64(0))}).hears("a c") }},
		"delay": {pairs: []any{message.HeaderDelay, 90000}, read: func(s *site) {
			sleep(time.Minute)
			s.holds("q", "a c")
		}},
		"dead letter": {spec: routing.QueueSpec{MessageTTL: new(90 * time.Second), DeadLetter: new(""), DeadLetterKey: new("dead")}, read: func(s *site) {
			sleep(time.Minute)
			s.holds("dead", "a c")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(s *site) {
				s.declare(c.spec)
				s.declare(routing.QueueSpec{Name: "dead"})
				s.sendEach("a precious c", c.pairs...)
				s.rot("precious")
				c.read(s)
				s.restart()
				equal(s.t, "damaged", s.status("q").Damaged, 1)
			})
		})
	}
}

func TestADamagedRetainedValueIsCountedOnceAndCanBeSetAgain(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		withSite(t, func(s *site) {
			ahead := retained.Revision{Number: uint64(time.Now().AddDate(1, 0, 0).UnixMilli()), Site: "b"}
			s.retain("a", "1")
			s.restore("precious", ahead)
			s.retain("z", "2")
			if s.rot("precious"); restarts {
				s.restart()
			}
			s.retains("#", "a=1 z=2")
			s.retains("#", "a=1 z=2")
			s.restart()
			s.retain("k", "new")
			s.retains("#", "a=1 k=new z=2")
			for value := range s.client.Retained("amq.topic", "k") {
				equal(t, "it beats the lost one, which other sites still have", value.Revision.Compare(ahead), 1)
			}
			s.store.Update(func(tx *store.Tx) { equal(t, "damaged", records.Damaged(tx, records.InRetained), 1) })
		})
	}
}
