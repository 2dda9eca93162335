package http_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// bury makes a dead letter of the first message in the queue jobs, and returns the route that replays it.
func (s *site) bury() string {
	s.t.Helper()
	s.ok("POST /nack", strings.Replace(acks(s.messages("POST /queues/jobs/poll")...), "{", `{"requeue": false, `, 1))
	dead := s.messages("GET /queues/dead/messages")
	return "POST /queues/dead/messages/" + dead[len(dead)-1]["id"].(string) + "/replay"
}

func (s *site) declareGraveyard() {
	s.ok("PUT /queues/dead", "")
	s.ok("PUT /queues/jobs", `{"arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-max-length": 1, "x-overflow": "reject-publish-dlx"}}`)
}

func TestReplayReturnsADeadLetterToItsQueueAlone(t *testing.T) {
	s := lone(t)
	s.declareGraveyard()
	s.ok("PUT /queues/copies", "")
	for _, queue := range []string{"jobs", "copies"} {
		s.ok("POST /bind", `{"exchange": "amq.topic", "key": "#", "queue": "`+queue+`"}`)
	}
	s.ok("POST /publish", `{"exchange": "amq.topic", "key": "eu.new", "body": "one"}`)
	replay := s.bury()
	equal(t, s.ok(replay, "")["queue"], "jobs")
	s.refused(http.StatusNotFound, "no message", replay, "")
	s.restart()
	s.holds("dead", "")
	s.holds("copies", "one")
	back := s.messages("GET /queues/jobs/messages")
	equal(t, column(back, "exchange")+" "+column(back, "key")+" "+column(back, "body"), "amq.topic eu.new one")

	s.bury()
	deaths := s.messages("GET /queues/dead/messages")[0]["headers"].(object)["x-death"].([]any)
	equal(t, deaths[0].(object)["count"], 2.0)
}

func TestARefusedReplayLeavesTheMessageWhereItIs(t *testing.T) {
	s := lone(t)
	s.declareGraveyard()
	s.fill("jobs", "one")
	replay := s.bury()
	s.fill("jobs", "two")
	s.refused(http.StatusConflict, "is full", replay, "")
	s.refused(http.StatusConflict, "no dead letter", "POST /queues/jobs/messages/"+column(s.messages("GET /queues/jobs/messages"), "id")+"/replay", "")
	s.holds("jobs", "two")
	s.ok("DELETE /queues/jobs", "")
	s.refused(http.StatusNotFound, "died in queue 'jobs'", replay, "")
	s.messages("POST /queues/dead/poll")
	s.refused(http.StatusConflict, "a consumer holds", replay, "")
	s.holds("dead", "one")
}

func TestAReplayedMessageIsLiveAgain(t *testing.T) {
	s := lone(t)
	s.declareGraveyard()
	s.fill("jobs", "one")
	replay := s.bury()
	equal(t, column(s.messages("GET /queues/dead/messages"), "died_in"), "map[queue:jobs]")
	s.ok(replay, "")
	back := s.messages("GET /queues/jobs/messages")[0]
	equal(t, back["died_in"], nil)
	s.refused(http.StatusConflict, "already back", "POST /queues/jobs/messages/"+back["id"].(string)+"/replay", "")
	equal(t, fmt.Sprint(s.ok("POST /queues/jobs/replay", "")), "map[failed:0 replayed:0]")
	equal(t, column(s.messages("GET /queues/jobs/messages"), "id"), back["id"])
}

func TestAMessageThatARetryQueueHasReturnedIsLiveAgain(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/jobs", `{"arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "retry"}}`)
	s.ok("PUT /queues/retry", `{"arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "jobs"}}`)
	s.fill("jobs", "one")
	for _, queue := range []string{"jobs", "retry"} {
		s.ok("POST /nack", strings.Replace(acks(s.messages("POST /queues/"+queue+"/poll?wait=20s")...), "{", `{"requeue": false, `, 1))
	}
	s.ok("POST /nack", acks(s.messages("POST /queues/jobs/poll?wait=20s")...))
	equal(t, column(s.messages("GET /queues/jobs/messages"), "died_in"), "<nil>")
	equal(t, fmt.Sprint(s.ok("POST /queues/jobs/replay", "")), "map[failed:0 replayed:0]")
	s.holds("jobs", "one")
}

// replayAll replays the queue dead, in as many calls as a slow machine needs.
func (s *site) replayAll(text, after string) string {
	s.t.Helper()
	var replayed, failed float64
	var reasons string
	for more := true; more; {
		step := s.ok("POST /queues/dead/replay?text="+text+"&after="+after, "")
		reason, _ := step["reason"].(string)
		replayed, failed, reasons = replayed+step["replayed"].(float64), failed+step["failed"].(float64), reasons+reason
		after, more = step["next"].(string)
	}
	return fmt.Sprintf("%v replayed, %v failed: %s", replayed, failed, reasons)
}

func TestReplayingAQueueCarriesOnPastWhatCannotMove(t *testing.T) {
	s := lone(t)
	s.ok("PUT /queues/dead", "")
	s.ok("PUT /queues/jobs", "")
	letter := func(body, home string) string {
		return fmt.Sprintf(`{"body": %q, "headers": {"x-death": [{"queue": %q}]}}`, body, home)
	}
	many := strings.Repeat(letter("bulk", "jobs")+",", 1500)
	s.ok("POST /publish", `{"queue": "dead", "messages": [`+letter("orphan", "gone")+`, {"body": "alive"}, `+many+letter("Last", "jobs")+","+letter("last too", "jobs")+"]}")
	equal(t, s.replayAll("LAST", ""), "2 replayed, 0 failed: ")
	s.holds("jobs", "Last last too")

	// A cursor ends where the queue did when the replay began.
	first := s.messages("GET /queues/dead/messages?limit=1")[0]["id"].(string)
	equal(t, s.replayAll("", first+".12"), "10 replayed, 0 failed: ")
	s.refused(http.StatusBadRequest, "earlier replay", "POST /queues/dead/replay?after="+first, "")

	equal(t, s.replayAll("", ""), "1490 replayed, 1 failed: the message died in queue 'gone', which vhost '/' of this site does not have")
	s.holds("dead", "orphan alive")
}
