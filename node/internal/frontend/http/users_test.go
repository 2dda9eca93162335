package http_test

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"testing"

	"github.com/ferrymq/ferry/node"
)

func TestUsersKeepTheirOwnLeasesKeysAndVhosts(t *testing.T) {
	t.Parallel()
	user := func(name, rights string) string {
		return "[[user]]\nname = '" + name + "'\nvhost = 'shop'\npassword_hash = 'kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR'\n" + rights + "\n"
	}
	const all = "configure = '.*'\nwrite = '.*'\nread = '.*'"
	dir := t.TempDir()
	equal(t, os.WriteFile(filepath.Join(dir, "node.toml"), []byte(user("a", all)+user("b", all)+user("sender", "write = '.*'")+user("reader", "read = '.*'")), 0o600), nil)
	config := must(node.LoadConfig(dir))
	config.Standalone = true
	s := start(t, config)
	as := func(name string, more ...string) []string {
		return append(more, "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(name+":test12")))
	}

	s.expect(401, "PUT /queues/q?vhost=shop", "")
	s.expect(403, "PUT /queues/q", "", as("a")...)
	s.ok("PUT /queues/q?vhost=shop", "", as("a")...)
	for _, name := range []string{"a", "sender"} {
		equal(t, tally(s.ok("POST /queues/q/messages?vhost=shop", "", as(name, "Idempotency-Key", "1")...)), "1 0 0")
	}
	one := "/queues/q/messages/" + s.messages("GET /queues/q/messages?vhost=shop", as("a")...)[0]["id"].(string)
	for _, route := range []string{"GET /queues/q/messages", "GET " + one, "GET " + one + "/body", "DELETE " + one, "POST " + one + "/replay", "POST /queues/q/poll", "GET /exchanges/amq.topic/events"} {
		s.expect(403, route+"?vhost=shop", "", as("sender")...)
	}
	s.refused(403, "write access", "POST "+one+"/replay?vhost=shop", "", as("reader")...)
	held := acks(s.messages("POST /queues/q/poll?vhost=shop&lease=1h", as("a")...)...)
	s.expect(410, "POST /ack", held, as("b")...)
	s.ok("POST /ack", held, as("a")...)
}
