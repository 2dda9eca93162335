package http_test

import (
	"net/url"
	"testing"
)

func TestEventsMayStartWithRetainedValues(t *testing.T) {
	s := lone(t)
	s.ok("POST /exchanges/amq.topic/messages?key=a.1&header=x-ferry-retain:true&header=n:1", "unselected")
	s.ok("POST /exchanges/amq.topic/messages?key=a.2&header=x-ferry-retain:true&header=n:2", "kept")
	plain := s.follow("/exchanges/amq.topic/events?key=a.*")
	asking := s.follow("/exchanges/amq.topic/events?key=a.*&retained=true&selector=" + url.QueryEscape("n > 1"))
	s.ok("POST /exchanges/amq.topic/messages?key=a.3&header=n:3", "live")
	first := asking.next()
	equal(t, []any{first["body"], first["headers"].(object)["x-ferry-retained"]}, []any{"kept", true})
	equal(t, asking.next()["body"], "live")
	equal(t, plain.next()["body"], "live")
}
