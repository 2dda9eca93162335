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

func openConsole(t *testing.T, address string) *tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(findBrowser(t)), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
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
	b.do(chromedp.Navigate("http://" + address + "/"))
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// holds evaluates a condition, in which find(selector, text) is the first such element that shows that text.
func (b *tab) holds(format string, args ...any) bool {
	b.t.Helper()
	const find = `const find = (css, text = "") => [...document.querySelectorAll(css)].find((e) => e.textContent.includes(text));`
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("{"+find+"Boolean("+fmt.Sprintf(format, args...)+")}"))
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

func (b *tab) until(format string, args ...any) {
	b.t.Helper()
	deadline := time.Now().Add(patience)
	for poll := time.Tick(50 * time.Millisecond); !b.holds(format, args...); <-poll {
		if time.Now().After(deadline) || b.t.Failed() {
			shown, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
			b.t.Fatalf("gave up waiting for %s; the page shows: %.3000q", fmt.Sprintf(format, args...), shown)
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
	b.focus(css, text)
	b.press("\r")
}

func (b *tab) fill(field, text string) {
	b.t.Helper()
	b.focus("[name="+field+"]", "")
	b.holds("document.activeElement.value = %s", strconv.Quote(text))
}

func (b *tab) fitsANarrowScreen(name string) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(375, 700))
	b.until("innerWidth === 375 && document.documentElement.scrollWidth <= 375")
	b.shoot(name + "-narrow")
	b.do(chromedp.EmulateViewport(1360, 820))
}

func (b *tab) shoot(name string) {
	b.t.Helper()
	if screenshotDir == "" {
		return
	}
	for _, theme := range []string{"dark", "light"} {
		b.holds("document.documentElement.dataset.theme = %q", theme)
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
