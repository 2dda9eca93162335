package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

// fleetStatus is a hub's view of so many shops, of which the last few are dead.
func fleetStatus(prefix string, shops, dead int) node.Status {
	s := node.Status{Site: "hub", Network: "retail", Queues: []node.QueueStatus{{Vhost: "/", Name: prefix + "sales", Ready: 1234567, Consumers: 2, Bytes: 1 << 30, Expired: 7}}}
	for i := range shops {
		name := fmt.Sprintf("%s%04d", prefix, i)
		site := federation.SiteStatus{Name: name, State: "alive", Health: "ok", Via: name, TopologyVersion: 12, Report: &federation.SiteReport{AgeSeconds: 1, Release: "1.2.3"}}
		link, lane := federation.LinkStatus{Peer: name, State: "up"}, federation.LaneBacklog{Lane: "exchange:prices", Delivered: 123456, MaxBytes: 1 << 30}
		if lane.State = "empty"; i >= shops-dead {
			away := float64(60 * (shops - i))
			site.State, site.Health, site.HeardSeconds, site.Report.Stale, site.Report.AgeSeconds, link.State = "unreachable", "critical", &away, true, away, "down"
			site.Report.Backlogs = []federation.Backlog{{To: "hub", Messages: 7, Pace: federation.Pace{State: "moving"}}}
			lane.Messages, lane.Bytes, lane.OldestSeconds, lane.Skipped, lane.Pace = 1200, 1<<20, away, 31, federation.Pace{State: "unreachable", FullSeconds: new(9000.0)}
			s.Problems = append(s.Problems, federation.Problem{
				Code: "link-down", Severity: "critical", Site: name, ForSeconds: away, NoticedBy: []string{"hub"}, Action: "Mend it.",
				Message: "the link from hub to " + name + " is down: the site has no address, and has not dialled in",
				Effects: []federation.Problem{{Code: "destination-unreachable", Message: "messages wait"}},
			})
		}
		if i < 8 && dead > 0 { // these are the oldest, and no part of it
			lane.Messages, lane.State = 1, federation.NotInstalled
		}
		s.Sites, s.Links = append(s.Sites, site), append(s.Links, link)
		s.Backlogs = append(s.Backlogs, federation.Backlog{To: name, OldestSeconds: float64(shops - i), Pace: lane.Pace, Lanes: []federation.LaneBacklog{lane}})
		s.Arrivals = append(s.Arrivals, federation.Arrivals{From: name, Lane: "exchange:sales", Received: 99})
	}
	return s
}

func TestStatusFitsATerminalAndShowsTroubleFirst(t *testing.T) {
	for _, c := range []struct {
		prefix                 string
		shops, dead, mostLines int
		want                   []string
	}{
		{"shop-", 60, 0, 24, []string{"60 sites: 60 ok.", "No problems.", "Not shown: 55 sites, 60 links"}},
		{"shop-", 60, 1, 36, []string{"CRITICAL link-down: shop-0059 for 1m0s", "destination-unreachable: messages wait", "Noticed by hub.", "RELEASE VIA shop-0059 critical", "skipped: 31"}},
		{"shop-", 2000, 700, 50, []string{"700 critical, 1300 ok", "link-down (700): shop-1300 for 11h40m0s, shop-1301 for 11h39m0s", "and 691 more", "Mend it."}},
		{strings.Repeat("long", 50), 60, 1, 120, []string{"long0059 critical"}},
	} {
		var out strings.Builder
		statusView{}.print(&out, 80, fleetStatus(c.prefix, c.shops, c.dead))
		text := out.String()
		for _, want := range c.want {
			if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
				t.Errorf("%q is missing", want)
			}
		}
		for line := range strings.Lines(text) {
			if len(line) > 80+len("\n") {
				t.Errorf("too wide: %s", line)
			}
		}
		if t.Failed() || strings.Count(text, "\n") > c.mostLines || strings.Contains(text, "moving") {
			t.Fatalf("with %d of %d shops dead, it shows\n%s", c.dead, c.shops, text)
		}
	}
	var out strings.Builder
	if (statusView{all: true}).print(&out, 80, fleetStatus("shop-", 60, 30)); strings.Count(out.String(), "CRITICAL") != 30 || strings.Contains(out.String(), "Not shown") {
		t.Error(&out)
	}
}

func TestStatusSaysWhereToRunItsAdvice(t *testing.T) {
	const parked, limits = "List them with `ferry parked`.", "Raise it with `ferry limits`."
	for _, c := range []struct {
		view         statusView
		from, action string
		want         bool
	}{
		{statusView{}, "hub", parked, true},
		{statusView{}, "hub", limits, true},
		{statusView{}, "hub", "Restore a link.", false},
		{statusView{}, "shop", parked, false},
		{statusView{site: "shop"}, "shop", parked, true},
	} {
		var out strings.Builder
		status := node.Status{Site: c.from, Network: "retail"}
		status.Problems = []federation.Problem{{Site: "shop", Action: c.action}}
		c.view.print(&out, 200, status)
		if strings.Contains(out.String(), "`--site shop`") != c.want {
			t.Errorf("%+v shows\n%s", c, &out)
		}
	}
}

func TestStatusAndAuditAskTheOtherSite(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	edge := network.site("edge").start()
	edge.ferry("pub", "--exchange", "events", "--key", "a.b", "one", "two").exits(0)
	edge.ferry("audit").exits(0).prints("2 confirmed = 0 delivered + 2 held", "NOT ASKED", "held at edge")
	watch := edge.ferry("status", "--watch").start()
	watch.awaitOutput(&watch.stdout, "destination-unreachable")

	hub := network.site("hub").start()
	watch.awaitOutput(&watch.stdout, "2 sites: 2 ok")
	watch.signal(syscall.SIGINT).exits(0)
	hub.ferry("status", "--site", "edge").exits(0).prints("Site edge, as reported to hub", "BACKLOG FOR")
	hub.ferry("status", "--site", "egde").exits(1).logs("no site")
	hub.ferry("audit", "--site", "egde").exits(1).logs(`no site "egde"`)
	hub.ferry("audit", "--site", "edge").exits(0).prints("edge  hub")
	hub.ferry("audit").exits(0).prints("2 confirmed = 2 delivered", "Every message is accounted for.")

	hub.stop()
	if err := os.RemoveAll(filepath.Join(hub.dir, "data")); err != nil {
		t.Fatal(err)
	}
	hub.start().await("the link is back", func(status scriptStatus) bool { return status.alive("edge") })
	hub.ferry("audit").exits(1).prints("2 lost", "wiped or restored")
	hub.ferry("audit", "--accept-losses").exits(0)
}
