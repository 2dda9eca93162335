//go:build browser

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology/password"
)

func TestConsoleShowsHostileTextAsText(t *testing.T) {
	t.Parallel()
	const hostile = `<img src=x onerror=alert(1)>"'&amp;/?#%</svg>`
	start := plant(t, fmt.Sprintf(`network = "guarded"
site.hub = { address = %q, labels = { note = %[2]q } }
site.edge = {}
[[queue]]
name = %[2]q
[[shovel]]
from = { site = "edge", queue = %[2]q }
to = { site = "hub", queue = %[2]q }
`, freeAddress(t), hostile))
	channel := func(site *node.Node) *amqp.Channel {
		client, err := amqpclient.Dial(output.ListenerURL("amqp", site.Status().Listeners.AMQP))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		return client.Channel
	}
	succeeds := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	hub := start("hub")
	atHub, atEdge := channel(hub), channel(start("edge"))
	succeeds(atHub.QueueDelete(hostile, false, false, false))
	message := amqp.Publishing{Body: []byte(hostile), ContentType: "text/html", MessageId: hostile, Headers: amqp.Table{hostile: hostile, "__proto__": 1, "x-death": hostile}}
	succeeds(nil, atEdge.Publish("", hostile, false, false, message))

	b := openConsole(t, hub.Status().Listeners.HTTP)
	showsAsText := func(css string) {
		t.Helper()
		b.shows(css, hostile)
		b.lacks("main img, main script, [onerror]", "")
	}
	b.shows("[data-code=queue-missing]", "<img src=x")
	b.choose("[data-site=hub]", "")
	showsAsText("#detail .facts")
	b.choose("nav a", "Flows")
	b.shows(".graph text", "<img src=x")
	b.choose("nav a", "Parked")
	showsAsText("td")
	b.choose("td button", "Body")
	for _, css := range []string{"pre", ".inside dt", ".inside dd"} {
		showsAsText(css)
	}
	b.choose("td button", "Discard")
	b.choose("dialog button", "Cancel")
	succeeds(atHub.QueueDeclare(hostile, true, false, false, false, nil))
	b.choose("td button", "Replay")
	b.shows(".notice", "Replayed")
	b.choose("nav a", "Queues")
	b.choose("td a", hostile)
	b.choose(".message summary", hostile)
	for _, css := range []string{"h1", "pre", ".message dt", ".message dd"} {
		showsAsText(css)
	}
	downloads := t.TempDir()
	succeeds(chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: downloads}))
	b.choose(".message button", "Download")
	eventually(t, "the body is saved", func() bool {
		saved, _ := filepath.Glob(filepath.Join(downloads, "*.bin"))
		body, _ := os.ReadFile(strings.Join(saved, ""))
		return string(body) == hostile
	})
	b.choose(".message button", "Delete")
	b.choose("dialog button", "Delete")
	b.shows("[aria-label=Messages]", "No messages")

	b.choose("a", "Publish to it")
	b.fill("body", "<b>typed</b>")
	b.fill("headers", "shop: 7")
	b.choose("form button", "Publish")
	b.shows(".notice", "Published")
	if got, _, err := atHub.Get(hostile, true); err != nil || string(got.Body) != "<b>typed</b>" || got.Headers["shop"] != "7" {
		t.Errorf("the queue has %q with %v (%v)", got.Body, got.Headers, err)
	}
}

func TestConsoleLogsInAndSaysWhatItCannotDo(t *testing.T) {
	t.Parallel()
	const secret = "pässword: 渡"
	hash, err := password.Hash(secret)
	if err != nil {
		t.Fatal(err)
	}
	source := fmt.Sprintf("network = 'guarded'\nsite.hub.address = %q\n", freeAddress(t))
	for _, role := range []string{"client", "monitor"} {
		source += fmt.Sprintf("[[user]]\nname = 'a %s'\nrole = %[1]q\npassword_hash = %q\n", role, hash)
	}
	start := plant(t, source)
	hub := start("hub")
	b := openConsole(t, hub.Status().Listeners.HTTP)
	b.logIn("a monitor", "wrong")
	b.shows(".alert", "Wrong name")
	b.shoot("login")
	b.logIn("a client", secret)
	b.shows("h2", "Open a queue")
	b.until(`[...document.querySelectorAll("nav a")].map((a) => a.text).join() === "Queues,Publish"`)
	b.visit("#/network")
	b.shows(".lacking", "This view needs the role monitor, and a client has the role client")
	b.choose("button", "Log out")
	b.logIn("a monitor", secret)
	b.shows("h1", "healthy")
	b.until(`document.cookie === "" && localStorage.length + sessionStorage.length === 0`)
	b.lacks("nav a", "Parked")
	b.visit("#/parked")
	b.shows(".lacking", "needs the role admin")
	b.choose("nav a", "Network")

	if err := hub.Close(); err != nil {
		t.Fatal(err)
	}
	b.shows(".outage", "Cannot reach this node")
	b.shows("h1", "unknown")
	b.shoot("offline")
}
