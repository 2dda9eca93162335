package links

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
)

// relayed has messages go from the edge to the hub by way of a relay, with these keys on the second link.
func relayed(keys string) string {
	return `network = "test"
exchange = [{ name = "from-edge", type = "fanout" }]
federation = [{ exchange = "from-edge", from = "edge", to = "hub" }]
queue = [{ name = "from-edge", at = "hub", bind = [{ exchange = "from-edge" }] }]
site = { edge = {}, relay.address = "relay.example:7400", hub.address = "hub.example:7400" }
[[link]]
between = ["edge", "relay"]
[[link]]
between = ["relay", "hub"]
` + keys + "\n"
}

func (f *fleet) backlog(at string) federation.Backlog {
	if backlogs := f.sites[at].Status().Backlogs; len(backlogs) > 0 {
		return backlogs[0]
	}
	return federation.Backlog{}
}

func (f *fleet) siteAsSeen(name, from string) federation.SiteStatus {
	sites := f.sites[from].Survey(f.Context(), "").Sites
	return sites[slices.IndexFunc(sites, func(s federation.SiteStatus) bool { return s.Name == name })]
}

func TestForecastsComeTrue(t *testing.T) {
	t.Parallel()
	source := `network = "test"
exchange = [{ name = "from-edge", type = "fanout" }]
federation = [{ exchange = "from-edge", from = "edge", to = "hub", backlog = { max_bytes = "1MB", overflow = "reject" } }]
site = { edge = {}, hub.address = "hub.example:7400" }
link = [{ between = ["edge", "hub"], bandwidth = "80kbit" }]
queue = [{ name = "from-edge", at = "hub", bind = [{ exchange = "from-edge" }] }]`
	simulate(t, source, func(f *fleet) {
		near := func(what string, said *float64, took time.Duration) {
			if said == nil || *said < 0.8*took.Seconds() || *said > 1.2*took.Seconds() {
				f.Errorf("%s in %v, and it took %s", what, *said, took)
			}
		}
		heal := f.change(cut)
		f.start()
		w := f.flow("edge", "hub")
		var full *float64
		var began time.Time
		for !f.reports("edge", "backlog-full") {
			w.send(10, 1000)
			if time.Sleep(time.Second); w.sent == 300 {
				full, began = f.backlog("edge").FullSeconds, time.Now()
			}
		}
		near("full", full, time.Since(began))
		heal()
		f.await(time.Minute, "quic")
		time.Sleep(20 * time.Second)
		empty := f.backlog("edge").EmptySeconds
		near("empty", empty, f.within(3*time.Minute, "it drains", func() bool { return f.backlog("edge").Messages == 0 }))
	})
}

func TestWhatIsKnownOfASiteAgesAndIsNeverHealthyOnceStale(t *testing.T) {
	t.Parallel()
	simulate(t, relayed(""), func(f *fleet) {
		f.start()
		f.flow("edge", "hub").cross(3, 100, time.Minute)
		time.Sleep(5 * time.Second)
		if edge := f.siteAsSeen("edge", "hub"); edge.Health != "ok" || edge.Report.Backlogs[0].Lanes[0].Delivered != 3 || edge.Report.AgeSeconds > 1 {
			f.Fatalf("the edge is %+v, with %+v", edge, edge.Report)
		}
		f.around("hub", cut)
		time.Sleep(time.Minute)
		edge := f.siteAsSeen("edge", "hub")
		if edge.Health == "ok" || !edge.Report.Stale || int(edge.Report.AgeSeconds) != 60 || *edge.HeardSeconds < 40 {
			f.Errorf("the edge is %+v, with %+v", edge, edge.Report)
		}
		problems := f.sites["edge"].Survey(f.Context(), "").Problems
		if len(problems) != 1 || problems[0].Code != "link-down" || problems[0].ReportedBy != "relay" || problems[0].ForSeconds < 40 {
			f.Errorf("the edge sees %+v", problems)
		}
	})
}

// The bytes of one survey must not grow faster than the sites.
func TestASurveyOfManySitesIsBounded(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	sites := 40
	if measuring {
		sites = 300
	}
	source := fmt.Sprintf("network = 'test'\n[site.hub]\naddress = 'hub.example:7400'\n[site.edge]\n[site.'shop-{001..%03d}']\n", sites-2)
	simulate(t, source, func(f *fleet) {
		f.start()
		time.Sleep(time.Minute)
		carried := func() (bytes int64) {
			for _, sent := range f.wan.Traffic() {
				bytes += sent
			}
			return bytes
		}
		before := carried()
		status := f.sites["edge"].Survey(f.Context(), "")
		bytes := carried() - before
		fmt.Printf("survey fleet=%d bytes=%d\n", sites, bytes)
		for _, site := range status.Sites {
			if site.Health != "ok" || site.Name == "hub" && site.Report.Omitted != sites-1-32 {
				f.Fatalf("%+v has %+v", site, site.Report)
			}
		}
		if bytes > int64(sites)*2500 {
			f.Errorf("a survey took %d bytes", bytes)
		}
		if hub := f.sites["edge"].Survey(f.Context(), "hub").Sites[1]; len(hub.Report.Links) != sites-1 {
			f.Errorf("%s lists %d links", hub.Name, len(hub.Report.Links))
		}
	})
}

func TestWatchingFromBothEndsKeepsAMeteredLinkWithinItsBudget(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	simulate(t, pair("metered = true"), func(f *fleet) {
		f.start()
		watch := func(length time.Duration) (bytes int64) {
			for range length / (10 * time.Second) {
				time.Sleep(10 * time.Second)
				f.siteAsSeen("hub", "edge")
				f.siteAsSeen("edge", "hub")
			}
			for _, sent := range f.wan.Traffic() {
				bytes += sent
			}
			return bytes
		}
		first, later := watch(time.Hour), watch(2*time.Hour)
		day := first + (later-first)*23/2
		fmt.Printf("metered watched bytes_per_day=%d\n", day)
		if edge := f.siteAsSeen("edge", "hub"); day > budgetBytes || edge.Report == nil || edge.Report.AgeSeconds > 3600 {
			f.Errorf("it costs %d bytes a day, and the report is %+v", day, edge.Report)
		}
	})
}
