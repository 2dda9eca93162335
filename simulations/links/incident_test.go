package links

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/simulations/internal/pipe"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// behindARelay has a hub, a relay, and three sites behind that which exchange messages with the hub.
func behindARelay(edgeKeys, relayKeys string) string {
	return `network = "test"
exchange = [{ name = "from-edge", type = "fanout" }, { name = "from-hub", type = "fanout" }]
federation = [{ exchange = "from-edge", from = "edge", to = "hub" }, { exchange = "from-hub", from = "hub", to = ["edge", "shop-*"] }]
queue = [{ name = "from-edge", at = "hub", bind = [{ exchange = "from-edge" }] }, { name = "from-hub", at = ["edge", "shop-*"], bind = [{ exchange = "from-hub" }] }]
link = [{ between = ["*", "relay"] }]
[site.hub]
[site.'shop-{1..2}']
[site.edge]
` + edgeKeys + `
[site.relay]
address = "relay.example:7400"
` + relayKeys + "\n"
}

// incident gives what a site shows of the network, as "code site" for each problem and "site health" for each site that is not ok.
func (f *fleet) incident(at string) (summary string, problems []federation.Problem) {
	status := f.sites[at].Survey(f.Context(), "")
	var parts []string
	for _, p := range status.Problems {
		parts = append(parts, fmt.Sprint(p.Code, " ", p.Site))
	}
	for _, site := range status.Sites {
		if site.Health != "ok" {
			parts = append(parts, site.Name+" "+site.Health)
		}
	}
	return strings.Join(parts, ", "), status.Problems
}

func (f *fleet) awaitIncident(at, want string) []federation.Problem {
	f.Helper()
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(2 * time.Second) {
		if got, problems := f.incident(at); got == want {
			return problems
		} else if time.Now().After(deadline) {
			f.Fatalf("%s shows %q and not %q: %+v", at, got, want, problems)
		}
	}
}

func TestALostRelayIsOneProblem(t *testing.T) {
	t.Parallel()
	simulate(t, behindARelay("", ""), func(f *fleet) {
		f.start()
		f.awaitIncident("hub", "")
		heal := f.around("relay", cut)
		f.flow("hub", "edge").send(5, 100)
		p := f.awaitIncident("hub", "link-down relay, edge unknown, relay critical, shop-1 unknown, shop-2 unknown")[0]
		if fmt.Sprint(p.NoticedBy, p.CutOff) != "[hub] [edge shop-1 shop-2]" || p.Effects[0].Code != "destination-unreachable" {
			f.Errorf("%+v", p)
		}
		if link := f.link("hub"); link.BacklogMessages != 15 || f.backlog("hub").Via != "relay" {
			f.Errorf("%+v holds up %+v", link, f.backlog("hub"))
		}
		heal()
		f.awaitIncident("hub", "")
	})
}

func TestAFullRelayIsBlamedForTheRoutesThatItStalls(t *testing.T) {
	t.Parallel()
	simulate(t, line(3), func(f *fleet) {
		f.start()
		w := f.flow("edge", "hub")
		w.cross(1, 100, time.Minute)
		f.sites["r2"].disk.Fill(true)
		w.send(20, 100_000)
		defer w.trickle()()
		f.within(time.Minute, "a stall", func() bool { return f.reports("edge", "route-stalled") })
		if p := f.awaitIncident("edge", "disk-full r2, r2 critical")[0]; !slices.Contains(p.NoticedBy, "edge") {
			f.Errorf("%+v", p)
		}
	})
}

func TestASiteIsAwayUntilItsOfflineTimeIsOverWhoeverRestarts(t *testing.T) {
	t.Parallel()
	simulate(t, behindARelay(`offline = "10m"`, ""), func(f *fleet) {
		f.start()
		f.awaitIncident("hub", "")
		heal := f.around("edge", cut)
		f.flow("hub", "edge").send(5, 100)
		f.flow("edge", "hub").send(5, 100)
		time.Sleep(5 * time.Minute)
		f.sites["hub"].crash()
		f.sites["relay"].crash()
		f.start()
		for _, at := range []string{"hub", "relay", "shop-1"} {
			f.awaitIncident(at, "edge away")
		}
		if own := f.sites["edge"].Status(); len(own.Problems) > 0 || !own.Links[0].Away || !own.Backlogs[0].Away {
			f.Errorf("the edge shows %+v", own.Status)
		}
		time.Sleep(6 * time.Minute)
		if got, problems := f.incident("hub"); got != "link-down edge, edge critical" || problems[0].ForSeconds < 600 {
			f.Errorf("%s: %+v", got, problems)
		}
		heal()
		f.awaitIncident("hub", "")
	})
}

func TestSitesBehindARelayThatIsAwayAreAwayToo(t *testing.T) {
	t.Parallel()
	simulate(t, behindARelay("", `offline = "1h"`), func(f *fleet) {
		f.start()
		f.awaitIncident("hub", "")
		f.around("relay", cut)
		f.flow("hub", "edge").send(5, 100)
		f.awaitIncident("hub", "edge away, relay away, shop-1 away, shop-2 away")
	})
}

func TestALinkBetweenLiveSitesIsTheProblemOfTheEndThatHasLostMost(t *testing.T) {
	t.Parallel()
	source := "network = 'test'\nsite = { hub.address = 'hub.example:7400', spare.address = 'spare.example:7400', edge = {}, 'shop-{1..3}' = {} }"
	simulate(t, source, func(f *fleet) {
		f.start()
		f.awaitIncident("hub", "")
		sever := func(others ...string) {
			f.wan.Add(wan.Rule{Change: cut, Applies: func(from, to string) bool {
				return from == "spare" && slices.Contains(others, to) || to == "spare" && slices.Contains(others, from)
			}})
		}
		sever("edge")
		f.awaitIncident("hub", "link-down edge, edge warning")
		sever("shop-1", "shop-2", "shop-3")
		f.awaitIncident("hub", "link-down spare, spare warning")
	})
}

// scraper gives a site an HTTP listener, and returns what reads its /metrics/fleet. The fleet must not have started.
func (f *fleet) scraper(at string) (scrape func() string) {
	s, web := f.sites[at], pipe.Listen()
	s.config.HTTP = "127.0.0.1:15672"
	s.config.Network.Listen = func(address string) (net.Listener, error) {
		if address == s.config.HTTP {
			return web, nil
		}
		return s.clients, nil
	}
	client := &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return web.Dial() },
	}}
	return func() string {
		response, err := client.Get("http://" + s.config.HTTP + "/metrics/fleet")
		f.must(err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		f.must(err)
		return string(page)
	}
}

func TestAHubsMetricsFollowASiteThatItCannotDial(t *testing.T) {
	t.Parallel()
	simulate(t, behindARelay("", ""), func(f *fleet) {
		scrape := f.scraper("hub")
		await := func(lines ...string) {
			f.Helper()
			for _, line := range lines {
				for tries := 0; !strings.Contains(scrape(), "\n"+line+"\n"); tries++ {
					if time.Sleep(5 * time.Second); tries == 30 {
						f.Fatalf("%s is missing from\n%s", line, scrape())
					}
				}
			}
		}
		f.start()
		f.flow("hub", "edge").cross(2, 100, time.Minute)
		await(`ferry_queue_messages{queue="from-hub",site="shop-1",state="ready",vhost="/"} 2`, `ferry_consumers{site="edge"} 1`,
			`ferry_site_health{health="ok",site="edge"} 1`, `ferry_report_age_seconds{site="hub"} 0`)
		f.sites["hub"].disk.Pause(true)
		f.flow("edge", "hub").send(37, 100)
		await(`ferry_backlog_messages{site="edge",to="hub"} 37`, `ferry_problems{code="disk-stalled",severity="critical",site="hub"} 1`)
		f.around("edge", cut)
		await(`ferry_site_up{site="edge"} 0`, `ferry_backlog_messages{site="edge",to="hub"} 37`)
		f.sites["hub"].disk.Pause(false)
	})
}

func (f *fleet) carried() (bytes int64) {
	for _, sent := range f.wan.Traffic() {
		bytes += sent
	}
	return bytes
}

func TestScrapingAddsLittleToALink(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, c := range map[string]struct {
		link    string
		trickle bool
		span    time.Duration
	}{"idle": {"", false, 20 * time.Minute}, "trickle": {"", true, 5 * time.Minute}, "metered": {"metered = true", false, time.Hour}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, pair(c.link), func(f *fleet) {
				scrape := f.scraper("hub")
				f.start()
				if w := f.flow("edge", "hub"); c.trickle {
					defer w.trickle()()
				}
				cost := func(look func() string) int64 {
					before := f.carried()
					for range c.span / (30 * time.Second) {
						time.Sleep(30 * time.Second)
						look()
					}
					return f.carried() - before
				}
				time.Sleep(time.Minute)
				alone, first, later := cost(func() string { return "" }), cost(scrape), cost(scrape)
				f.Logf("bytes in %s: %d alone, %d when first scraped, %d later", c.span, alone, first, later)
				if later > alone+alone/4 || !strings.Contains(scrape(), `ferry_site_health{health="ok",site="edge"} 1`) {
					f.Errorf("scraping took the link from %d bytes to %d, and shows\n%s", alone, later, scrape())
				}
			})
		})
	}
}
