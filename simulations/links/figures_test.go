package links

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/simulations/internal/disk"
)

// limited sends from the edge to the hub under this backlog rule.
func limited(backlog string) string {
	return `network = "test"
exchange = [{ name = "from-edge", type = "fanout" }]
federation = [{ exchange = "from-edge", from = "edge", to = "hub", backlog = { ` + backlog + ` } }]
site = { edge = {}, hub.address = "hub.example:7400" }
queue = [{ name = "from-edge", at = "hub", bind = [{ exchange = "from-edge" }] }]
`
}

// problem returns the first problem or effect with a code, as a site shows the network.
func (f *fleet) problem(at, code string) federation.Problem {
	f.Helper()
	problems := f.sites[at].Survey(f.Context(), "").Problems
	for _, p := range problems {
		problems = append(problems, p.Effects...)
	}
	found := slices.IndexFunc(problems, func(p federation.Problem) bool { return string(p.Code) == code })
	if found < 0 {
		f.Fatalf("%s shows no %s among %+v", at, code, problems)
	}
	return problems[found]
}

func TestTheFillRateIsThatOfTheMessagesStillComing(t *testing.T) {
	t.Parallel()
	simulate(t, limited(`max_bytes = "1MB"`), func(f *fleet) {
		f.change(cut)
		f.start()
		w := f.flow("edge", "hub")
		expect := func(when string, rate float64) {
			f.Helper()
			if b := f.backlog("edge"); math.Abs(b.FillPerSecond-rate) > rate/5 || (b.FullSeconds == nil) != (rate == 0) {
				f.Errorf("%s, %g a second come, and the backlog has %+v", when, rate, b.Pace)
			}
		}
		w.send(300, 1000)
		time.Sleep(11 * time.Second)
		expect("after a burst", 0)
		for range 15 {
			w.send(2, 1000)
			time.Sleep(time.Second)
		}
		expect("in a steady flow behind the burst", 2)
		for range 20 {
			w.send(1, 1000)
			time.Sleep(30 * time.Second)
		}
		expect("between the messages of a trickle", 1.0/30)
		time.Sleep(time.Minute)
		expect("once the trickle has stopped", 0)
	})
}

func TestABacklogIsFullAtItsSitesDiskLimit(t *testing.T) {
	t.Parallel()
	for _, of := range []string{"", `, vhost = "/"`} {
		simulate(t, limited("")+`limit = [{ disk = "1MB"`+of+` }]`, func(f *fleet) {
			f.change(cut)
			f.start()
			w := f.flow("edge", "hub")
			// No burst may fall on the edge of a second or of the rate's window, where the order of goroutines decides how it counts.
			for range 30 {
				time.Sleep(510 * time.Millisecond)
				w.send(10, 1000)
				time.Sleep(510 * time.Millisecond)
			}
			if full := f.backlog("edge").FullSeconds; full == nil || *full < 50 || *full > 75 {
				f.Errorf("a third of the limit went in 30 s, and the backlog has %+v", f.backlog("edge").Pace)
			}
		})
	}
}

func TestLostMessagesAreTheProblemOfTheSiteThatLostThem(t *testing.T) {
	t.Parallel()
	simulate(t, limited(""), func(f *fleet) {
		f.start()
		w := f.flow("edge", "hub")
		w.cross(3, 100, time.Minute)
		time.Sleep(5 * time.Second)
		hub := f.sites["hub"]
		hub.crash()
		f.must(hub.disk.Close())
		hub.disk = disk.New(2, f.dir, disk.Options{})
		f.start()
		w.send(1, 100)
		f.within(time.Minute, "the hub notices", func() bool { return f.reports("hub", "messages-lost") })
		time.Sleep(5 * time.Second)
		p := f.problem("edge", "messages-lost")
		if p.Site != "hub" || p.Peer != "edge" || !strings.HasPrefix(p.Message, "hub has no record of 3 messages") || f.siteAsSeen("edge", "edge").Health != "ok" {
			f.Errorf("the edge is %s, and shows %+v", f.siteAsSeen("edge", "edge").Health, p)
		}
	})
}

func TestAProblemKeepsItsAgeAcrossARestartAndOnlyWhileItLasts(t *testing.T) {
	t.Parallel()
	simulate(t, limited(`max_bytes = "2KB", overflow = "reject"`), func(f *fleet) {
		expect := func(code string, least, most time.Duration) {
			f.Helper()
			if p := f.problem("edge", code); p.ForSeconds < least.Seconds() || p.ForSeconds > most.Seconds() {
				f.Errorf("it began %s to %s ago: %+v", least, most, p)
			}
		}
		heal := f.change(cut)
		f.start()
		f.flow("edge", "hub").send(5, 1000)
		time.Sleep(10 * time.Minute)
		f.sites["edge"].crash()
		time.Sleep(time.Minute)
		f.start()
		f.flow("edge", "hub").send(1, 1000)
		time.Sleep(time.Second)
		for _, code := range []string{"link-down", "destination-unreachable", "backlog-full"} {
			expect(code, 10*time.Minute, 12*time.Minute)
		}
		if link := f.link("edge"); link.ForSeconds < 600 {
			f.Errorf("the link is %+v", link)
		}
		if p := f.problem("edge", "destination-unreachable"); !strings.HasSuffix(p.Message, "waiting at edge") || p.Lane != "exchange:from-edge" {
			f.Errorf("%+v", p)
		}

		heal()
		time.Sleep(30 * time.Second) // nobody looks, and the node's own check is not due
		f.change(cut)
		time.Sleep(25 * time.Second)
		expect("link-down", 0, 25*time.Second)
	})
}

func TestProblemsWithOneCodeAreDatedApart(t *testing.T) {
	t.Parallel()
	simulate(t, limited("")+`limit = [{ queues = 1 }]`, func(f *fleet) {
		f.start()
		time.Sleep(10 * time.Minute)
		f.must(f.sites["hub"].SetLimit(f.Context(), "", "connections", "1"))
		f.channel("hub")
		ages := map[string]float64{}
		for _, p := range f.sites["hub"].Status().Problems {
			ages[p.Name] = p.ForSeconds
		}
		if age, found := ages["connections"]; !found || age > 1 || ages["queues"] < 600 {
			f.Errorf("the limits were reached %v seconds ago", ages)
		}
	})
}

func TestAShortReportCountsEveryProblem(t *testing.T) {
	t.Parallel()
	const absent = 40
	source := fmt.Sprintf("network = 'test'\n[site.hub]\naddress = 'hub.example:7400'\n[site.edge]\n[site.'shop-{01..%d}']\n", absent)
	simulate(t, source, func(f *fleet) {
		f.start()
		time.Sleep(5 * time.Second)
		for i := 1; i <= absent; i++ {
			f.sites[fmt.Sprintf("shop-%02d", i)].crash()
			if i == absent-2 {
				time.Sleep(time.Minute)
			}
		}
		time.Sleep(30 * time.Second)
		status, count := f.sites["edge"].Survey(f.Context(), ""), 0
		for _, p := range status.Problems {
			if count += 1 + p.More; (p.ForSeconds < 50) != (p.Site > "shop-38") {
				f.Errorf("%s lacks its own time: %+v", p.Site, p)
			}
		}
		if count != absent || len(status.Problems) != absent {
			f.Errorf("%d problems stand for %d", len(status.Problems), count)
		}
		for _, site := range status.Sites {
			if strings.HasPrefix(site.Name, "shop") && site.Health != "warning" {
				f.Errorf("%+v", site)
			}
		}
	})
}

func TestKeepLatestIsNoProblemUntilALimitRemovesAValue(t *testing.T) {
	t.Parallel()
	simulate(t, limited(`keep = "latest", max_age = "5m"`), func(f *fleet) {
		expect := func(when string, problem bool, trimmed int64) {
			f.Helper()
			if lane := f.backlog("edge").Lanes[0]; f.reports("edge", "backlog-skipping") != problem || lane.Trimmed != trimmed || lane.Skipped == 0 {
				f.Errorf("%s, the lane is %+v, with %+v", when, lane, f.sites["edge"].Status().Problems)
			}
		}
		heal := f.change(cut)
		f.start()
		w := f.flow("edge", "hub")
		for range 20 {
			w.send(5, 100)
			time.Sleep(time.Second)
		}
		expect("with only older values replaced", false, 0)
		if rate := f.backlog("edge").FillPerSecond; rate < 4 || rate > 6 {
			f.Errorf("5 a second come, and the backlog says %g", rate)
		}
		time.Sleep(6 * time.Minute)
		f.sites["edge"].crash()
		f.start()
		expect("once the last value is too old", true, 1)

		heal()
		f.within(5*time.Minute, "the hub has heard", func() bool { return f.backlog("edge").Lanes[0].Skipped == 0 })
		f.change(cut)
		f.flow("edge", "hub").send(5, 100)
		time.Sleep(time.Second)
		expect("in the next outage", false, 1)
	})
}
