package node_test

import (
	"strings"
	"testing"
)

func TestAnotherPageCannotConsumeOrBackUpWithAGet(t *testing.T) {
	t.Parallel()
	s := configured(t, t.TempDir(), userEntry("admin", "role = 'admin'\n"+allRights))
	s.logIn("admin").declare("q", nil)
	address := s.Status().Listeners.HTTP
	for _, path := range []string{"queues/q/events?ack=auto", "subscriptions/s/events?topic=a", "exchanges/amq.topic/events", "backup"} {
		for _, c := range []struct {
			headers []string
			want    int
		}{
			{[]string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}, 403},
			{[]string{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "document"}, 403},
			{[]string{"Referer", "http://other.example/"}, 403},
			{[]string{"Accept", "text/event-stream"}, 403},
			{[]string{"Sec-Fetch-Site", "same-origin"}, 200},
			{[]string{"Sec-Fetch-Site", "none"}, 200},
			{[]string{"Referer", "http://" + address + "/"}, 200},
			{[]string{"X-Requested-With", "script"}, 200},
			{[]string{"User-Agent", "curl/8"}, 200},
		} {
			// The login in the URL stands for one that the browser remembers.
			url := "http://admin:" + testPassword + "@" + address + "/api/v1/" + path
			got := statusOf(t, nil, url, append([]string{"User-Agent", "Mozilla/5.0"}, c.headers...)...)
			equal(t, path+" with "+strings.Join(c.headers, " "), got, c.want)
		}
	}
}
