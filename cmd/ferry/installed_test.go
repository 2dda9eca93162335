//go:build unix

package main

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations"
)

func (p *process) in(dir string) *process {
	p.Dir = dir
	return p
}

// The getting-started page, which also runs in an empty folder, covers the demo and the simulator.
func TestExamplesNeedNoCheckout(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	ferry(t, "examples").in(dir).exits(0).prints("two-sites.toml\n", "scenarios/bad-day.toml\n", "systemd/ferry@.service\n")
	mine := writeFile(t, filepath.Join(dir, "ring.toml"), "mine")
	ferry(t, "examples", "--out", ".").in(dir).exits(0).logs("Kept ring.toml")
	if kept := contentsOf(t, mine); kept != "mine" {
		t.Errorf("an edited file became %q", kept)
	}
	for written, source := range map[string]string{".": "configs", "scenarios": "simulations/scenarios"} {
		for _, name := range filesUnder(t, filepath.Join(moduleRoot, source)) {
			if filepath.Ext(name) != ".go" && filepath.Join(dir, written, name) != mine &&
				contentsOf(t, filepath.Join(dir, written, name)) != contentsOf(t, filepath.Join(moduleRoot, source, name)) {
				t.Errorf("%s/%s was written out changed", source, name)
			}
		}
	}
	for _, name := range simulations.Ready() {
		if _, err := simulations.Load(filepath.Join(dir, "scenarios", name+".toml")); err != nil {
			t.Error(err)
		}
	}
	ferry(t, "examples", "two-sites").in(dir).exits(0).printsOnly(contentsOf(t, configPath("two-sites.toml")))
	ferry(t, "examples", "two-site.toml").exits(1).logs("two-sites.toml")
	ferry(t, "examples", "ring", "--out", dir).exits(2)
}

func TestCompletion(t *testing.T) {
	const words, files, folders, toml = ":4", ":0", ":16", "toml :8"
	for line, want := range map[string]string{
		"check ":                  toml,
		"check a.toml ":           words,
		"run ":                    folders,
		"run --durability re":     "relaxed " + words,
		"run --tls-key ":          files,
		"run --amqp ":             words,
		"init a.toml --out ":      folders,
		"apply a --operator ":     folders,
		"restore a.tar ":          folders,
		"graph a.toml --format ":  "dot mermaid svg " + words,
		"sim bad-da":              "bad-day " + words,
		"sim ./":                  toml,
		"examples two":            "two-sites.toml " + words,
		"import rabbitmq a=a.js ": files,
		"explain " + configPath("two-sites.toml") + " --from ":      "edge hub " + words,
		"explain " + configPath("two-sites.toml") + " --exchange e": "events " + words,
		"sub --node " + freeAddress(t) + " --queue ":                words,
	} {
		var out, ignored strings.Builder
		execute(strings.Split("__completeNoDesc "+line, " "), nil, &out, &ignored)
		if got := strings.Join(strings.Fields(out.String()), " "); got != want {
			t.Errorf("%q completes to %q, want %q", line, got, want)
		}
	}
	if got, _ := offer([]string{"plain", "$(date)", "a\nb", "`date`"}, ""); len(got) != 1 {
		t.Errorf("the shell is offered %q", got)
	}
}

func TestANodeTellsSystemdWhenItServesAndCompletesItsQueues(t *testing.T) {
	t.Parallel()
	manager, err := net.ListenPacket("unixgram", filepath.Join(shortTempDir(t), "notify"))
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Close()
	http := freeAddress(t)
	ferry(t, "run", filepath.Join(newNetwork(t, "two-sites.toml").out, "hub"), "--amqp", "off", "--http", http).
		with("NOTIFY_SOCKET=" + manager.LocalAddr().String()).start()
	if err := manager.SetDeadline(time.Now().Add(patience)); err != nil {
		t.Fatal(err)
	}
	notice := make([]byte, 64)
	if n, _, err := manager.ReadFrom(notice); err != nil || string(notice[:n]) != "READY=1" {
		t.Fatalf("heard %q, %v", notice[:n], err)
	}
	complete := func() bool { // a busy machine may outlast a Tab key's patience
		return strings.HasPrefix(ferry(t, "__complete", "sub", "--node", http, "--queue", "in").exits(0).stdout.String(), "inbox\n")
	}
	eventually(t, "the queue's name is offered", complete)
}

// shortTempDir suits a socket, whose path holds about a hundred bytes.
func shortTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "ferry")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// filesUnder returns names relative to the folder, sorted.
func filesUnder(t *testing.T, folder string) (names []string) {
	t.Helper()
	err := fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, filepath.FromSlash(name))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}
