//go:build browser

package main

import (
	"fmt"
	"slices"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

const largeFleet = `network = "retail"
site.london = { address = %q, labels = { role = "dc" } }
site.newyork = { address = %q, labels = { role = "dc" } }
site."shop-{001..160}".labels = { region = "eu" }
site."shop-{161..270}".labels = { region = "us" }
site."ship-{01..28}".labels = { role = "ship" }
[[link]]
between = [["newyork", "region=eu", "role=ship"], "london"]
[[link]]
between = ["region=us", "newyork"]
[[queue]]
name = "ledger"
at = "role=dc"
bind = [{ exchange = "amq.topic", key = "#" }]
[[federation]]
name = "sales-in"
exchange = "amq.topic"
from = ["shop-*", "ship-*"]
to = "role=dc"
`

// Three of the sites run, or for screenshots nearly all. Ten have joined and gone, and the rest are not installed.
func TestConsoleKeepsThreeHundredSitesReadable(t *testing.T) {
	start := plant(t, fmt.Sprintf(largeFleet, freeAddress(t), freeAddress(t)))
	running := map[string]*node.Node{"london": start("london"), "newyork": start("newyork"), "shop-002": start("shop-002")}
	absent := []string{"shop-041", "shop-042", "shop-043", "shop-044", "shop-045", "shop-046", "shop-117", "shop-233", "ship-07", "ship-19"}
	if screenshotDir == "" {
		t.Parallel()
	} else {
		for _, site := range running["london"].Status().Sites {
			if running[site.Name] == nil && !slices.Contains(absent, site.Name) {
				running[site.Name] = start(site.Name)
			}
		}
	}
	for _, name := range absent {
		gone := start(name)
		eventually(t, name+" has joined", func() bool {
			return slices.ContainsFunc(running["london"].Status().Sites, func(site federation.SiteStatus) bool { return site.Name == name && site.State == "alive" })
		})
		if err := gone.Close(); err != nil {
			t.Fatal(err)
		}
	}
	b := openConsole(t, running["london"].Status().Listeners.HTTP)
	b.shows(".tiles", fmt.Sprintf("Sites reporting%dof 300", len(running)))
	b.shows(".box .title", "shop-{001..160}")
	b.shows("[data-site=shop-041].warn", "")
	if screenshotDir == "" {
		b.shows("[data-site=shop-100].plain", "")
		b.shows(".box .about", "152 not installed")
	}
	b.shows("[data-code=link-down]", "more like it")
	b.until(`["[data-site]", ".box", ".caption", ".dots [tabindex='0']"].map((css) => document.querySelectorAll(css).length).join() === "300,5,4,3"`)
	b.fitsANarrowScreen("fleet")

	b.focus("[data-site=shop-001]", "")
	b.press(kb.ArrowRight + "\r")
	b.shows("#detail h2", "shop-002")
	b.shows("#detail .lead", "reported")
	b.press("/")
	b.hasFocusOn("[type=search]")
	b.press(kb.Backspace + "op-233") // chromedp types the slash even though the page cancels that key
	b.shows("[role=status]", "1 site found")
	b.press("\r")
	b.shows("#detail h2", "shop-233")
	b.shoot("fleet-search")
	b.choose(".caption.bad", "of 160")
	b.shows("#detail tr", "shop-041")
	b.choose("nav a", "Flows")
	b.shows(".graph", "shop-{001..270}")
	b.shoot("fleet-flows")
}
