package node_test

import (
	"fmt"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
)

// transforming has a shovel from an exchange at a to a queue at b, with more keys.
func transforming(keys string) string {
	return withoutTransform + `
		[[shovel]]
		name = "s"
		from = { site = "a", exchange = "amq.topic", key = "in.#" }
		to = { site = "b", queue = "out" }
		` + keys
}

var withoutTransform = sites("a", "b") + `queue = [{ name = "out" }, { name = "work" }, { name = "plain", bind = [{ exchange = "amq.topic", key = "plain" }] }]`

func (s *site) awaitWaiting(count int64) {
	s.t.Helper()
	s.network.until(fmt.Sprint(count, " messages wait for the program"), func() bool { return s.Status().Transforms[0].Waiting == count })
}

func TestADeadbandKeepsItsStateThroughARestartAndACut(t *testing.T) {
	t.Parallel()
	n, s := start(t, transforming(`jq = 'select($last == null or (.t - $last.t | fabs) >= 0.5) | {t}'`))
	n.cut(s[0], s[1])
	a := s[0].connect()
	a.publish("amq.topic", "in.1", `{"t":1,"x":0}`, `{"t":1.2}`, `{"t":1.6}`)
	a.publish("amq.topic", "in.2", `{"t":1.7}`)
	s[0].restart()
	s[0].connect().publish("amq.topic", "in.1", `{"t":1.9}`, `{"t":9007199254740993}`)
	s[0].awaitWaiting(0)
	n.heal(s[0], s[1])
	s[1].connect().expect("out", `{"t":1}`, `{"t":1.6}`, `{"t":1.7}`, `{"t":9007199254740993}`)
	audit := s[1].wholeAudit()
	equal(t, "audit", []any{audit.Balanced, audit.Total.Confirmed, audit.Sites[0].Filtered}, []any{true, int64(4), int64(2)})
}

func TestAWindowOutlastsARestartAndANewProgram(t *testing.T) {
	t.Parallel()
	_, s := start(t, transforming("window = '1h'\njq = 'error'"))
	a := s[0].connect()
	a.publish("amq.topic", "in.1", "1", "bad", "2")
	a.publish("amq.topic", "in.2", "10")
	s[0].restart()
	s[0].connect().publish("amq.topic", "in.1", "3")
	s[0].awaitWaiting(5)
	s[0].apply(transforming("window = '1h'\njq = '[$key, .]'"), false)
	s[0].awaitWaiting(5)
	// Without a program they go on as they are, and in order.
	s[0].apply(transforming(""), false)
	s[0].connect().publish("amq.topic", "in.1", "4")
	s[1].connect().expect("out", "1", "bad", "2", "10", "3", "4")
}

func TestProgramsChainSplitAndSetKeysAndHeaders(t *testing.T) {
	t.Parallel()
	_, s := start(t, withoutTransform+`
		[[shovel]]
		from = { site = "a", exchange = "amq.topic", key = "in" }
		to = { site = "b", exchange = "amq.topic" }
		jq = '.[] | with_key("next") | with_headers({from: $site, was: $headers.old, old: null})'
		[[shovel]]
		from = { site = "b", exchange = "amq.topic", key = "next" }
		to = { site = "b", queue = "work" }
		[[shovel]]
		from = { site = "b", queue = "work" }
		to = { site = "a", queue = "out" }
		jq = '[., $key, $headers.from]'`)
	a := s[0].connect()
	a.accepted(a.offer("amq.topic", "in", rabbit.Publishing{Body: []byte("[1,2]"), MessageId: "m", Headers: rabbit.Table{"old": int32(7)}}))
	for _, want := range []string{`[1,"next","a"] m application/json 7 <nil>`, `[2,"next","a"] m#2 application/json 7 <nil>`} {
		got := a.take("out")
		equal(t, "output", fmt.Sprintf("%s %s %s %v %v", got.Body, got.MessageId, got.ContentType, got.Headers["was"], got.Headers["old"]), want)
	}
}

func TestWhatAProgramFailsOnIsParkedAndReplayedAfterAFix(t *testing.T) {
	t.Parallel()
	_, s := start(t, transforming(`jq = 'if . == 2 then def f: f; f elif . == 3 then error("three") else [$last[1], .] end'`))
	a, b := s[0].connect(), s[1].connect()
	a.publish("amq.topic", "in", "1", "2", "3", "{", "4")
	b.expect("out", "[null,1]", "[1,4]")
	parked, _ := s[0].Parked(node.ParkedFilter{}, 10)
	for i, want := range []string{"budget of", "error: three", "not JSON"} {
		if len(parked) != 3 || !strings.Contains(parked[i].Reason, want) || parked[i].Key != "in" {
			t.Fatalf("want %q, got %+v", want, parked)
		}
	}
	// The new program cannot read the old one's $last.
	s[0].apply(transforming(`jq = '{n: (. + $last.n)}'`), false)
	s[0].replay(3, 0)
	b.expect("out", `{"n":2}`, `{"n":5}`)
	s[0].awaitParked(1)
}

func TestARemovedShovelParksItsOpenWindows(t *testing.T) {
	t.Parallel()
	_, s := start(t, transforming("window = '1h'\njq = 'add'"))
	s[0].connect().publish("amq.topic", "in", "1", "2")
	s[0].apply(withoutTransform, true)
	s[0].awaitParked(2)
	s[0].replay(0, 2)
	s[0].apply(transforming("jq = '-.'"), false)
	s[0].replay(2, 0)
	s[1].connect().expect("out", "-1", "-2")
}

func TestAFullBacklogLeavesMessagesInTheSourceQueue(t *testing.T) {
	t.Parallel()
	n, s := start(t, withoutTransform+`
		shovel = [{ from = { site = "a", queue = "work" }, to = { site = "b", queue = "out" }, jq = ".", backlog = { max_bytes = "20kB" } }]`)
	n.cut(s[0], s[1])
	bodies := numbered(4000)
	for i := range bodies {
		bodies[i] = "1" + bodies[i] // JSON has no leading zeros
	}
	s[0].connect().publish("", "work", bodies...)
	n.until("the backlog fills", func() bool { return s[0].sent("b").Messages > 100 })
	if ready := s[0].queue("work").Ready; ready < 1000 {
		t.Errorf("only %d are left in the queue", ready)
	}
	n.heal(s[0], s[1])
	s[1].awaitReady("out", 4000)
	s[1].connect().expect("out", bodies...)
}

func TestANodeThatDiedInsideAProgramPausesOnlyThatShovel(t *testing.T) {
	t.Parallel()
	_, s := start(t, transforming(`jq = '. + 1'`))
	s[0].stop()
	// This is the mark that the watchdog leaves.
	log, err := store.Open(s[0].dir+"/data", store.Options{})
	check(t, err)
	digest := records.DigestOf(". + 1", "0s")
	log.Update(func(tx *store.Tx) { tx.Put("transform/mark/s", append(digest[:], 2)) })
	check(t, log.Close())
	s[0].start()
	a := s[0].connect()
	a.publish("amq.topic", "in", "1")
	a.publish("amq.topic", "plain", "p")
	a.expect("plain", "p")
	s[0].awaitProblem("transform-paused", `shovel "s" is paused, with 1 message waiting`)
	s[0].apply(transforming(`jq = '. + 2'`), false)
	s[1].connect().expect("out", "3")
	equal(t, "still paused", s[0].hasProblem("transform-paused"), false)
}
