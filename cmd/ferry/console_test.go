//go:build browser

package main

import (
	"testing"

	"github.com/ferrymq/ferry/cmd/ferry/internal/demo"
)

func livingDemo(t *testing.T) *demo.Network {
	network, err := demo.StartNetwork()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := network.Close(); err != nil {
			t.Error(err)
		}
	})
	life, err := demo.StartBackground(network)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(life.Close)
	return network
}

func TestConsoleShowsACutLinkAndItsBacklogComeAndGo(t *testing.T) {
	t.Parallel()
	network := livingDemo(t)
	b := openConsole(t, network.Sites["hq"].Status().Listeners.HTTP)
	const waiting = `Number(find(".tiles > div", "Backlog").querySelector("strong").textContent.replaceAll(",", ""))`
	b.shows("h1", "All 3 sites are healthy")
	b.shoot("healthy")
	b.focus("[data-site=ship]", "")
	b.press("\t")
	b.hasFocusOn("[data-site=shop]")

	network.ShipAway.Store(true)
	b.shows("[data-code=link-down] .at", "ship")
	b.shows("[data-code=link-down] .since", "since")
	b.shows("[data-code=link-down] .action", "What to do")
	b.shows(".caption.bad", "down")
	b.shows("[data-site=ship].bad", "last report")
	b.shows("[data-site=hq].good", "sees")
	b.until(waiting + " >= 50")
	b.hasFocusOn("[data-site=shop]")
	b.fitsANarrowScreen("cut")
	b.choose("[data-site=ship]", "")
	b.hasFocusOn("#detail")
	b.shows("#detail tr", "hq → ship")
	b.shoot("site")
	b.press("\x1b")
	b.hasFocusOn("[data-site=ship]")
	b.choose("nav a", "Flows")
	b.shows(".reading.bad", "stuck")
	b.shows(".edge .moving", "")
	b.fitsANarrowScreen("flows")
	b.choose("nav a", "Backlogs")
	b.choose("td a", "hq → ship")
	b.shows("#chart tr", "unreachable")
	b.until(`!find("#chart .plot").ariaLabel.endsWith("at most 0")`)
	b.fitsANarrowScreen("backlogs")
	b.choose("nav a", "Network")
	b.focus(".problem a", "ship")

	var accepted int64
	for _, backlog := range network.Sites["hq"].Status().Backlogs {
		for _, lane := range backlog.Lanes {
			if backlog.To == "ship" && lane.Lane == "prices-out" {
				accepted = lane.Accepted
			}
		}
	}
	network.ShipAway.Store(false)
	b.shows("h1", "All 3 sites are healthy")
	b.lacks(".problem, .map .bad", "")
	b.lacks("h2", "Held up")
	b.hasFocusOn("[aria-label=Problems]")
	b.shoot("healed")
	// Healthy lanes always have some messages that wait for a receipt, so the total does not tell whether the backlog has gone.
	b.visit("#/backlogs?from=hq&to=ship")
	b.until(`%[1]d > 0 && Number(find("#chart tr", "prices-out").querySelector("[data-title=Delivered]").textContent.replaceAll(",", "")) >= %[1]d`, accepted)
}

func TestConsoleWorksLinksAndDeadLetters(t *testing.T) {
	t.Parallel()
	network := livingDemo(t)
	b := openConsole(t, network.Sites["hq"].Status().Listeners.HTTP)
	b.choose(`.caption[aria-label^="hq to shop"]`, "")
	b.choose("#detail button", "Pause")
	b.shows(".caption.warn", "paused")
	b.fill("bandwidth", "fast")
	b.press("\r")
	b.shows(".notice.failed", "bandwidth")
	b.fill("bandwidth", "256kbit")
	b.press("\r")
	b.shows(".notice.caution", "But it stays paused")
	b.shows("#detail .facts", "256 kbit/s")
	b.fitsANarrowScreen("link")
	b.choose("nav a", "Trace")
	b.fill("target", "prices")
	b.fill("key", "price.tea")
	b.choose("form button", "Trace")
	b.shows("h2", "The probe is still on its way")
	b.shows("tr", "the link to shop is paused")
	b.fitsANarrowScreen("trace")
	b.fill("to", "nowhere")
	b.press("\r")
	b.shows(".alert", `no site "nowhere"`)
	b.fill("wait", "25s")
	b.fill("to", "ship")
	b.press("\r")
	b.shows("h2", "Such a message gets through")
	b.shows("tr", "Enters price-feed")
	b.choose("nav a", "Network")
	b.choose(`.caption[aria-label^="hq to shop"]`, "")
	b.choose("#detail button", "Resume")
	b.lacks(".caption", "paused")

	b.choose("nav a", "Subscriptions")
	b.shows("tr", "1 member")
	b.fitsANarrowScreen("subscriptions")
	b.choose("nav a", "Queues")
	b.until(`Number(find("tr", "stock-rejected")?.cells[1].textContent) > 0`)
	b.fitsANarrowScreen("queues")
	b.choose("td a", "stock-counts")
	b.shows("[aria-label=Consumers] tr", "AMQP")
	b.choose("nav a", "Queues")
	b.choose("td a", "stock-rejected")
	b.choose(".message summary", "rejected in stock-counts")
	b.run(`window.replayed = find(".message[open]")`)
	b.fitsANarrowScreen("messages")
	b.choose(".message[open] button", "Replay")
	b.shows(".notice", "Moved back to the queue stock-counts")
	b.until("!replayed.isConnected")
	b.hasFocusOn("[aria-label=Messages]")
}
