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

func TestThreeHundredSitesFitAFewScreens(t *testing.T) {
	s := node.Status{Site: "hub", Network: "retail"}
	for i := range 300 {
		name := fmt.Sprintf("shop-%03d", i)
		site := federation.SiteStatus{Name: name, State: "alive", Health: "ok", Report: &federation.SiteReport{AgeSeconds: 1}}
		if i >= 200 {
			site.State, site.Health, site.Report.Stale, site.Report.AgeSeconds = "unreachable", "warning", true, 90
			site.Report.Backlogs = []federation.Backlog{{To: "hub", Messages: 7, Pace: federation.Pace{State: "moving"}}}
			s.Problems = append(s.Problems, federation.Problem{Code: "link-down", Site: name, ReportedBy: "hub", Action: "Mend it."})
		}
		s.Sites, s.Links = append(s.Sites, site), append(s.Links, federation.LinkStatus{Peer: name})
	}
	var out strings.Builder
	statusView{}.print(&out, s)
	text := out.String()
	for _, want := range []string{"300 sites: 100 warning, 200 ok", "link-down (100)", "shop-200, shop-201 and 98 more", "Mend it.", "1m30s ago (stale)", "and 280 more"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing", want)
		}
	}
	if t.Failed() || strings.Count(text, "\n") > 80 || strings.Contains(text, "moving") {
		t.Error(text)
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
