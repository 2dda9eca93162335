package node_test

import (
	"io"
	"net/http"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node"
)

func TestEveryFileThatTheConsoleNamesIsServedUnderItsPolicy(t *testing.T) {
	t.Parallel()
	n, err := node.Start(node.Config{Dir: t.TempDir(), Standalone: true, AMQP: "off", HTTP: "127.0.0.1:0"})
	check(t, err)
	defer n.Close()
	client := &http.Client{Transport: &http.Transport{}}
	defer client.CloseIdleConnections()
	origin := "http://" + n.Status().Listeners.HTTP
	reference := regexp.MustCompile(`(?:href=|src=|(?m:^)import .* from )"([^"]+)"`)
	seen := map[string]bool{}
	for pending := []string{"/"}; len(pending) > 0; pending = pending[1:] {
		response, err := client.Get(origin + pending[0])
		check(t, err)
		text, err := io.ReadAll(response.Body)
		check(t, err)
		check(t, response.Body.Close())
		policy := response.Header.Get("Content-Security-Policy")
		if response.StatusCode != http.StatusOK || response.Header.Get("Content-Type") == "" || !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: %s with %v", pending[0], response.Status, response.Header)
		}
		for _, match := range reference.FindAllSubmatch(text, -1) {
			if next := path.Join(path.Dir(pending[0]), string(match[1])); !seen[next] {
				seen[next], pending = true, append(pending, next)
			}
		}
	}
	equal(t, "the imports were followed", seen["/console/js/dom.js"], true)

	for _, route := range []string{"user", "layout", "consumers"} {
		equal(t, route+" for another origin", statusOf(t, nil, origin+"/console/data/"+route, "Origin", "http://other.example"), http.StatusForbidden)
	}
	equal(t, "a folder", statusOf(t, nil, origin+"/console/js/"), http.StatusNotFound)
}
