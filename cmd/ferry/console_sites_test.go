//go:build browser

package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

const shops = `network = "retail"
site.hub = { address = %q, manages = "shop-{1..2}" }
site."shop-{1..5}" = {}
link = [{ between = ["shop-*", "hub"] }]
exchange = [{ name = "prices", type = "topic" }, { name = "notes", type = "topic" }, { name = "sales", type = "topic" }]
queue = [{ name = "feed", bind = [{ exchange = "prices", key = "#" }, { exchange = "notes", key = "#" }] }, { name = "dead" }]
federation = [
  { name = "prices-out", exchange = "prices", from = "hub", to = ["shop-*", "!shop-3"], backlog = { max_bytes = "1MiB", overflow = "drop-oldest" } },
  { exchange = "notes", from = "shop-1", to = "shop-2" },
  { exchange = "amq.topic", across = "*", demand = true },
]
[[shovel]]
name = "fridges"
from = { site = "shop-1", exchange = "amq.direct", key = "fridge" }
to = { site = "hub", queue = "dead" }
jq = "select(.t > 2)"
`

func (p plot) awaitSites(at *node.Node, names ...string) {
	p.t.Helper()
	for _, name := range names {
		eventually(p.t, name+" can be reached", func() bool {
			return slices.ContainsFunc(at.Status().Sites, func(site federation.SiteStatus) bool {
				return site.Name == name && site.State == "alive" && site.Via != ""
			})
		})
	}
}

// awaitManaged waits until a request gets to a site and back.
func (p plot) awaitManaged(at *node.Node, site string) {
	p.t.Helper()
	eventually(p.t, site+" answers", func() bool {
		response, err := http.Get("http://" + at.Status().Listeners.HTTP + "/sites/" + site + "/api/v1/log-level")
		p.check(err)
		p.check(response.Body.Close())
		return response.StatusCode == http.StatusOK
	})
}

func TestConsoleBlamesTheSiteAtFaultAndShowsWhatItHoldsUp(t *testing.T) {
	t.Parallel()
	source := fmt.Sprintf(shops, freeAddress(t)) + "[site.shop-3]\noffline = '3d'\n"
	p := newPlot(t, source)
	hub, one, two, three := p.start("hub"), p.start("shop-1"), p.start("shop-2"), p.start("shop-3")
	p.awaitSites(hub, "shop-1", "shop-2", "shop-3")
	p.awaitSites(one, "shop-2")
	b := openConsole(t, hub.Status().Listeners.HTTP)
	b.choose("nav a", "Sites")
	b.cell("shop-2", "Topology", "version 1")
	b.cell("shop-3", "Topology", "version 1")

	p.check(hub.PauseLink(t.Context(), "shop-2", time.Hour))
	p.publish(one, `"exchange": "notes", "key": "n"`, 7, `{"body": "note {n}"}`)
	b.visit("#/network?site=hub&peer=shop-2")
	b.cell("shop-1 → hub → shop-2", "Messages", "7")
	p.check(two.Close())
	p.check(three.Close())
	p.check(hub.ResumeLink(t.Context(), "shop-2"))
	p.publish(hub, `"exchange": "prices", "key": "p"`, 30, fmt.Sprintf(`{"body": %q}`, strings.Repeat("x", 100_000)))
	b.choose("#detail a", "Close")
	b.shows("[data-site=shop-2].bad", "")
	b.shows("[data-site=shop-3].away", "")
	b.shows("[data-site=hub].good", "sees")
	b.shows("[data-site=shop-1].good", "")
	b.shows(".problem .noticed", "Noticed by hub")
	b.fitsANarrowScreen("incident")

	b.do(chromedp.EmulateViewport(375, 500))
	// Each caption is nearer to its own shop than to any other, and no line passes behind a shop.
	b.until(`innerWidth === 375 && [1, 2, 3, 4, 5].every((n) => {
		const label = find(".caption[aria-label^='hub to shop-" + n + "']")?.getBoundingClientRect();
		const [own, ...others] = [n, 1, 2, 3, 4, 5].map((each) => find("[data-site=shop-" + each + "]").getBoundingClientRect());
		const gap = (box) => Math.hypot(Math.max(box.left - label.right, label.left - box.right, 0), Math.max(box.top - label.bottom, label.top - box.bottom, 0));
		return label ? others.every((box) => gap(own) <= gap(box)) : n !== 2;
	})`)
	b.until(`[...document.querySelectorAll(".wires path")].every((line) => Array.from({length: 98}, (_, i) => line.getPointAtLength(line.getTotalLength() * (i + 1) / 100))
		.every(({x, y}) => [...document.querySelectorAll(".box")].every((e) => x < e.offsetLeft || x > e.offsetLeft + e.offsetWidth || y <= e.offsetTop || y >= e.offsetTop + e.offsetHeight)))`)
	const titleShows = `(({top, bottom}) => top >= 0 && bottom <= innerHeight)(find(%q, %q)?.getBoundingClientRect() ?? {})`
	b.choose("[data-site=shop-2]", "")
	b.until(titleShows, "#detail h2", "shop-2")
	b.choose(".caption[aria-label^='hub to shop-2']", "")
	b.until(titleShows, "#detail h2", " – ")
	b.do(chromedp.EmulateViewport(1360, 820))
	b.shoot("relayed")

	b.visit("#/backlogs?from=hub&to=shop-2")
	b.until(`/^([1-9]\d)\1 skipped$/.test(find("#chart tr", "prices-out")?.querySelector("[data-title=Dropped]").textContent)`)
	b.fitsANarrowScreen("skipped")

	b.shows("td a", "hub → shop-5")
	p.apply(hub, strings.Replace(source, "{1..5}", "{1..4}", 1))
	b.lacks("td a", "hub → shop-5")
	b.shows("td a", "hub → shop-4")
	b.choose("nav a", "Sites")
	b.cell("shop-1", "Topology", "version 2")
	b.cell("shop-2", "Topology", "version 1 behind")
	b.shows(".heading", "2 of 4 installed sites have version 2")
	b.fitsANarrowScreen("sites")
}

func TestConsoleActsAtASiteThatItManages(t *testing.T) {
	t.Parallel()
	p := newPlot(t, fmt.Sprintf(shops, freeAddress(t)))
	hub, shop := p.start("hub"), p.start("shop-1")
	p.start("shop-3")
	p.awaitSites(hub, "shop-3")
	p.awaitManaged(hub, "shop-1")
	p.send(shop, "PUT /subscriptions/billing", `{"topic": "bill.#"}`)
	p.publish(shop, `"exchange": "amq.topic", "key": "bill.new"`, 12, `{"body": "bill {n}"}`)
	p.publish(shop, `"exchange": "amq.direct", "key": "fridge"`, 5, `{"body": {"t": {n}}}`)
	p.publish(shop, `"exchange": "sales", "key": "sale"`, 2, `{"body": "sale {n}"}`)
	p.publish(shop, `"queue": "dead"`, 2, deadLetter("job {n}", "feed"))

	b := openConsole(t, hub.Status().Listeners.HTTP)
	b.choose("nav a", "Subscriptions")
	b.cell("billing", "Pending", "12")
	b.choose("td a", "billing")
	b.shows("[aria-label=Messages] .empty", "12 pending at shop-1")
	b.fitsANarrowScreen("subscription")
	b.choose("td a", "Browse at shop-1")
	b.shows(".far-banner", "acting at shop-1")
	b.counts(".message", 12)

	b.choose("nav a", "Queues")
	b.cell("dead", "Ready", "2")
	b.fitsANarrowScreen("far-queues")
	b.choose("td a", "dead")
	b.choose("button", "Replay all")
	b.choose("dialog button", "Replay")
	b.shows(".notice", "Replayed 2 dead letters")
	p.holds(shop, "feed", "job 1", "job 2")
	b.choose("nav a", "Transforms")
	b.cell("fridges", "Filtered", "2")
	b.cell("fridges", "Outputs", "3")
	b.fitsANarrowScreen("transforms")
	b.choose("nav a", "Connections")
	b.shows(".empty", "No client is connected")

	b.choose("nav a", "Parked")
	b.choose("td button", "Body")
	b.shows(".below pre", "sale 1")
	b.choose("td button", "Discard")
	b.shows("dialog", "at shop-1")
	b.choose("dialog button", "Discard")
	b.shows("h2", "1 message")

	b.choose("nav a", "Settings")
	b.fill("level", "debug")
	b.choose("button", "Set the level")
	b.shows("h2", "Log level: debug")
	b.fill("name", "queues")
	b.fill("value", "500")
	b.press("\r")
	b.cell("queues", "Of", "500")
	b.fitsANarrowScreen("settings")
	if far, near := shop.LogLevel().String(), hub.LogLevel().String(); far != "DEBUG" || near == far {
		t.Errorf("the shop logs at %s, and the hub at %s", far, near)
	}

	b.choose("nav a", "Trace")
	b.fill("target", "amq.topic")
	b.fill("key", "nobody.wants")
	b.press("\r")
	b.cell("Enters no queue at shop-1", "Site", "shop-1")

	// Nothing of one site stays on the screen for another.
	b.until(`[...find(".chooser select").options].map((each) => each.value).join() === "hub,shop-1,shop-2"`)
	b.choose("nav a", "Parked")
	b.shows("h2", "1 message")
	b.set(".chooser select", "shop-2")
	b.shows(".far-banner.failing", "shop-2")
	b.shows("main .alert", "shop-2")
	b.counts("tbody tr", 0)
	b.shoot("far-unreachable")
	b.visit("#/parked?at=shop-3")
	b.shows("main .alert", "manage")
	b.choose(".far-banner a", "Back to hub")
	b.shows(".empty", "Nothing is parked")
	b.lacks(".far-banner", "")
}

func TestConsolePausesALinkBetweenOtherSites(t *testing.T) {
	t.Parallel()
	p := newPlot(t, fmt.Sprintf(`network = "chain"
site.hub = { address = %q, manages = "depot" }
site.depot.address = %q
site.van = {}
link = [{ between = [["hub", "van"], "depot"] }]
`, freeAddress(t), freeAddress(t)))
	hub, depot := p.start("hub"), p.start("depot")
	p.awaitManaged(hub, "depot")
	paused := func() bool {
		return slices.ContainsFunc(depot.Status().Links, func(link federation.LinkStatus) bool { return link.Peer == "van" && link.Pause != nil })
	}
	b := openConsole(t, hub.Status().Listeners.HTTP)
	b.visit("#/network?site=van&peer=depot")
	b.choose("#detail button", "Pause")
	b.shows(".notice", "Paused the link from depot to van")
	eventually(t, "the depot has paused it", paused)
	b.choose("#detail button", "Resume")
	b.shows(".notice.caution", "But it is down")
	eventually(t, "the depot has resumed it", func() bool { return !paused() })
	b.visit("#/network?site=depot")
	b.choose("#detail a", "Manage")
	b.shows(".far-banner", "acting at depot")
}
