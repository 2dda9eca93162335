package http_test

import (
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
