package node_test

import (
	"crypto/rand"
	"net/http"
	"strings"
	"testing"
)

// managedChain has hq and a shop with no address, which meet only at a relay.
var managedChain = sites("hq", "relay") + `
site.hq.manages = "shop"
site.shop = {}
link = [{ between = ["hq", "relay"] }, { between = ["relay", "shop"] }]
queue = [{ name = "a/b", at = "shop" }]
`

func (s *site) expect(user, line, body string, status int, part string) string {
	s.t.Helper()
	got, answer := s.request(user, line, body)
	if got != status || !strings.Contains(answer, part) {
		s.t.Fatalf("%s gave %d %.300s, want %d and %q", line, got, answer, status, part)
	}
	return answer
}

// awaitCalls waits until a site can be asked, which takes paths in both directions and the keys of both.
func (s *site) awaitCalls(user, to string) {
	s.t.Helper()
	s.network.until(s.name+" can call "+to, func() bool {
		status, _ := s.request(user, "GET /sites/"+to+"/api/v1/log-level", "")
		return status < http.StatusInternalServerError
	})
}

func TestASiteIsOperatedThroughARelay(t *testing.T) {
	t.Parallel()
	_, s := start(t, managedChain)
	hq, relay, shop := s[0], s[1], s[2]
	hq.awaitCalls("", "shop")
	const there = " /sites/shop/api/v1/"

	var long strings.Builder
	for long.Len() < 300<<10 {
		long.WriteString(rand.Text())
	}
	shop.expect("", "POST /api/v1/queues/a%2Fb/messages", long.String(), 200, "")
	_, id, _ := strings.Cut(hq.expect("", "GET"+there+"queues/a%2Fb/messages", "", 200, `"id":"`), `"id":"`)
	id, _, _ = strings.Cut(id, `"`)
	equal(t, "the body is whole", hq.expect("", "GET"+there+"queues/a%2Fb/messages/"+id+"/body", "", 200, "") == long.String(), true)
	hq.expect("", "DELETE"+there+"queues/a%2Fb/messages/"+id, "", 200, "")
	shop.awaitReady("a/b", 0)

	hq.expect("", "PUT"+there+"limits", `{"name": "connections", "value": "77"}`, 200, "")
	hq.expect("", "GET"+there+"status?scope=local", "", 200, `"limit":77`)
	hq.expect("", "GET /sites/shop/api/connections", "", 200, "[")
	hq.expect("", "POST"+there+"trace", `{"queue": "a/b"}`, 200, `"reached":true`)
	// The link that carries the calls can be paused and resumed over itself.
	hq.expect("", "POST"+there+"links/relay/pause", `{}`, 200, `"pause"`)
	hq.expect("", "POST"+there+"links/relay/resume", `{}`, 200, "")
	hq.expect("", "GET"+there+"queues/none", "", 404, "none")
	hq.expect("", "POST"+there+"parked/replay", strings.Repeat(" ", 257<<10), 413, "")
	hq.expect("", "GET /sites/nowhere/api/v1/parked", "", 404, "nowhere")
	hq.expect("", "GET /sites/hq/api/v1/status?scope=local", "", 200, `"site":"hq"`)
	hq.expect("", "GET /api/v1/managed", "", 200, `["shop"]`)

	relay.awaitCalls("", "shop")
	relay.expect("", "GET"+there+"parked", "", 403, "relay does not manage shop")
	shop.awaitCalls("", "hq")
	shop.expect("", "GET /sites/hq/api/v1/parked", "", 403, "shop does not manage hq")

	shop.stop()
	relay.awaitRoute("shop", "")
	hq.expect("", "POST"+there+"parked/discard", "{}", 503, "nothing was done")
}

func TestOnlyAdminsOperateAnotherSiteAndOnlyWhileItIsManaged(t *testing.T) {
	t.Parallel()
	source := managedChain + userEntry("root", "role = 'admin'\nat = 'hq'") + userEntry("watch", "role = 'monitor'\nat = 'hq'") + userEntry("till", "at = 'shop'")
	_, s := start(t, source)
	hq := s[0]
	hq.awaitCalls("root", "shop")
	const browse = "GET /sites/shop/api/v1/queues/a%2Fb/messages"
	hq.expect("root", browse, "", 200, `"messages"`)
	hq.expect("watch", browse, "", 403, "role admin")
	hq.expect("", browse, "", 401, "")
	hq.apply(strings.Replace(source, `site.hq.manages = "shop"`, "", 1), false)
	hq.expect("root", browse, "", 403, "hq does not manage shop")
}
