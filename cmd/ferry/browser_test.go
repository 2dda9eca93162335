//go:build browser

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// screenshotDir is where the tests leave pictures of the console, if anywhere.
var screenshotDir = os.Getenv("FERRY_SCREENSHOTS")

// tab is the console in a headless browser. Any script error or breach of the page's policy fails the test.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func findBrowser(t *testing.T) string {
	for _, name := range []string{os.Getenv("FERRY_BROWSER"), "chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatal("no Chromium is on the PATH; install it, or name one in FERRY_BROWSER")
	return ""
}

func openConsole(t *testing.T, address string) *tab { return openPage(t, "http://"+address+"/") }

func openPage(t *testing.T, url string, more ...chromedp.ExecAllocatorOption) *tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(findBrowser(t)), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), append(options, more...)...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var listening sync.WaitGroup
	t.Cleanup(func() { closeTab(); stopBrowser(); listening.Wait() })
	b := &tab{t, ctx}
	b.do(chromedp.EmulateViewport(1360, 820))
	log := chromedp.Console(ctx)
	listening.Go(func() {
		for entry, err := range log {
			// The browser also logs each refusal by the API, which the page explains.
			refusal := strings.HasPrefix(entry.Text, "Failed to load resource") && (strings.Contains(entry.URL, "/api/") || strings.Contains(entry.URL, "/data/"))
			if err == nil && !refusal && (entry.Type == chromedp.ConsoleException || entry.Type == "error" || entry.Type == "warning") {
				t.Errorf("the page logged %s at %s:%d: %s", entry.Type, entry.URL, entry.Line+1, entry.Text)
			}
		}
	})
	b.do(chromedp.Navigate(url))
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// evaluate works out a condition, in which find(selector, text) is the first such element that shows that text.
func (b *tab) evaluate(condition string) (bool, error) {
	const find = `const find = (css, text = "") => [...document.querySelectorAll(css)].find((e) => e.textContent.includes(text));`
	return chromedp.Run(b.ctx, chromedp.Evaluate[bool]("{"+find+"Boolean("+condition+")}"))
}

// run evaluates an expression for its effect.
func (b *tab) run(format string, args ...any) {
	b.t.Helper()
	if _, err := b.evaluate(fmt.Sprintf(format, args...)); err != nil {
		b.t.Fatal(err)
	}
}

// until also waits out errors, which a page gives while it reloads.
func (b *tab) until(format string, args ...any) {
	b.t.Helper()
	condition, deadline := fmt.Sprintf(format, args...), time.Now().Add(patience)
	for poll := time.Tick(50 * time.Millisecond); ; <-poll {
		holds, err := b.evaluate(condition)
		if holds {
			return
		}
		if time.Now().After(deadline) || b.t.Failed() {
			shown, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
			b.t.Fatalf("gave up waiting for %s (%v); the page shows: %.3000q", condition, err, shown)
		}
	}
}

func (b *tab) shows(css, text string) { b.t.Helper(); b.until("find(%q, %q)", css, text) }
func (b *tab) lacks(css, text string) { b.t.Helper(); b.until("!find(%q, %q)", css, text) }
func (b *tab) press(keys string)      { b.t.Helper(); b.do(chromedp.KeyEvent(keys)) }

func (b *tab) focus(css, text string) {
	b.t.Helper()
	b.until("(find(%[1]q, %[2]q)?.focus(), document.activeElement === find(%[1]q, %[2]q))", css, text)
}

func (b *tab) hasFocusOn(css string) {
	b.t.Helper()
	b.until("document.activeElement.matches(%q)", css)
}

// choose works a link or a button from the keyboard.
func (b *tab) choose(css, text string) {
	b.t.Helper()
	b.idle()
	b.focus(css, text)
	b.press("\r")
}

// idle waits for the end of the last change, since the page takes one at a time.
func (b *tab) idle() { b.t.Helper(); b.lacks("body.busy", "") }

func (b *tab) visit(place string) { b.t.Helper(); b.run("location.hash = %q", place) }

// doubleClick lets the page finish with the first click before the second, as a quick node does.
func (b *tab) doubleClick(css, text string) {
	b.t.Helper()
	b.idle()
	b.shows(css, text)
	b.run(`(find(%[1]q, %[2]q).scrollIntoView({block: "center"}), window.aim = find(%[1]q, %[2]q).getBoundingClientRect())`, css, text)
	at, err := chromedp.Run(b.ctx, chromedp.Evaluate[[2]float64]("[aim.x + aim.width / 2, aim.y + aim.height / 2]"))
	if err != nil {
		b.t.Fatal(err)
	}
	b.do(chromedp.MouseClickXY(at[0], at[1], chromedp.ClickCount(1)))
	b.idle()
	b.do(chromedp.MouseClickXY(at[0], at[1], chromedp.ClickCount(2)))
	b.idle()
}

// intercept runs a statement after each answer to a URL with some text in it, and before the page sees that answer.
func (b *tab) intercept(part, statement string) {
	b.t.Helper()
	b.run(`(window.plainFetch ??= fetch.bind(window), window.fetch = async (url, init) => {
		let answer = await plainFetch(url, init);
		if (url.includes(%q)) { %s }
		return answer;
	})`, part, statement)
}

// holdBack delays such answers until they are released.
func (b *tab) holdBack(part string) (release func()) {
	b.t.Helper()
	b.run("window.gate = Promise.withResolvers()")
	b.intercept(part, "await gate.promise")
	return func() { b.run("gate.resolve()") }
}

func (b *tab) counts(css string, want int) {
	b.t.Helper()
	b.until("document.querySelectorAll(%q).length === %d", css, want)
}

// cell waits for the text under a column's title, in the row that shows some other text.
func (b *tab) cell(row, title, want string) {
	b.t.Helper()
	b.until(`find("tbody tr", %q)?.querySelector('[data-title=%q]')?.textContent.trim() === %q`, row, title, want)
}

func (b *tab) fill(field, text string) {
	b.t.Helper()
	b.idle()
	b.focus("main [name="+field+"]", "")
	b.run("document.activeElement.value = %s", strconv.Quote(text))
}

// set is fill for a control that acts as soon as it changes.
func (b *tab) set(css, text string) {
	b.t.Helper()
	b.focus(css, "")
	b.run(`(document.activeElement.value = %q, ["input", "change"].forEach((kind) => find(%q).dispatchEvent(new Event(kind))))`, text, css)
}

// fitsANarrowScreen fails if the page, a table or the tabs need scrolling sideways on a phone.
func (b *tab) fitsANarrowScreen(name string) {
	b.t.Helper()
	b.shoot(name)
	b.do(chromedp.EmulateViewport(375, 700))
	b.until("innerWidth === 375 && document.documentElement.scrollWidth <= 375")
	b.until(`[...document.querySelectorAll("td, nav a, .tally, .tiles dd")].every((e) => e.getBoundingClientRect().right <= 375)`)
	b.shoot(name + "-narrow")
	b.do(chromedp.EmulateViewport(1360, 820))
	b.until("innerWidth === 1360")
}

func (b *tab) shoot(name string) {
	b.t.Helper()
	if screenshotDir == "" {
		return
	}
	for _, theme := range []string{"dark", "light"} {
		b.run("document.documentElement.dataset.theme = %q", theme)
		const settle = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => done(true))))"
		_, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](settle, chromedp.EvalAwaitPromise))
		var picture []byte
		if err == nil {
			picture, err = chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		}
		if err == nil {
			err = os.WriteFile(filepath.Join(screenshotDir, name+"-"+theme+".png"), picture, 0o644)
		}
		if err != nil {
			b.t.Fatal(err)
		}
	}
}
