package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// newInvitedNetwork is two-sites.toml with a folder for the hub alone.
func newInvitedNetwork(t *testing.T, additions ...string) *testNetwork {
	n := newNetwork(t, "two-sites.toml")
	n.write(n.source + strings.Join(additions, "\n"))
	n.out = filepath.Join(filepath.Dir(n.out), "invited")
	n.operatorFolder = filepath.Join(n.out, "operator")
	return n
}

func (n *testNetwork) initHub() *process {
	return ferry(n.t, "init", n.file, "--out", n.out, "--sites", "hub")
}

func (n *testNetwork) invite(args ...string) *process {
	return ferry(n.t, append([]string{"invite", "--operator", n.operatorFolder}, args...)...)
}

func (p *process) line() string { return strings.TrimSpace(p.exits(0).stdout.String()) }

func TestInvitingASite(t *testing.T) {
	t.Parallel()
	network := newInvitedNetwork(t)
	ferry(t, "init", network.file, "--out", network.out, "--sites", "hbu").exits(2).logs("hub")
	network.initHub().exits(0).logs("ferry invite")
	for _, dir := range []string{network.out, network.operatorFolder, filepath.Join(network.out, "hub")} {
		if _, err := os.Stat(filepath.Join(dir, ".gitignore")); err != nil {
			t.Error(err)
		}
	}
	network.invite("typo").exits(1).logs("no site")
	network.invite("hub").exits(1).logs("--replace")
	network.invite("edge", "--expires", "soon").exits(2)
	lost := network.invite("edge").line()
	edge := network.site("edge")
	ferry(t, "join", lost[:len(lost)-9], "--out", edge.dir).exits(1).logs("cut short")
	ferry(t, "join", lost, "--out", edge.dir, "--wait", "100ms").exits(1).logs("no member has answered")

	hub := network.site("hub").start()
	hub.ferry("revoke", "edge", "--invitations", "--operator", network.operatorFolder).exits(0)
	ferry(t, "join", lost, "--out", edge.dir).exits(1).logs("hub refuses", "revoked")
	token := network.invite("edge", "--expires", "1d").line()
	for range 2 {
		ferry(t, "join", "-", "--out", edge.dir).reading(token+"\r\n").exits(0).prints("Joined as edge", "hub admitted it")
	}
	ferry(t, "join", token, "--out", t.TempDir()).exits(1).logs("used already")
	edge.start().ferry("pub", "--exchange", "events", "joined").exits(0)
	hub.receives("inbox", "joined")

	// A container has a token and an empty volume, and later perhaps only the volume.
	moved, volume := network.site("moved"), t.TempDir()
	for _, token := range []string{network.invite("edge", "--replace").line(), lost, ""} {
		run := ferry(t, "run", "--amqp", moved.amqp, "--http", moved.http, "--mqtt", "off").with("FERRY_INVITATION=" + token)
		run.Dir = volume
		moved.startAs(run).ferry("pub", "--exchange", "events", "moved").exits(0)
		hub.receives("inbox", "moved")
		moved.stop()
		network.apply(hub).exits(0)
	}
	edge.await("the old machine is shut out", func(status scriptStatus) bool {
		return slices.ContainsFunc(status.Problems, func(p scriptProblem) bool { return p.Code == "site-revoked" && p.Site == "edge" })
	})
}

func TestDataLivesApartFromTheKeys(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml")
	hub, data := network.site("hub"), filepath.Join(t.TempDir(), "data")
	hub.start("--data", data).ferry("pub", "--queue", "inbox", "kept").exits(0)
	backup := filepath.Join(t.TempDir(), "hub.tar")
	hub.ferry("backup", backup).exits(0)
	hub.stop()
	if _, err := os.Stat(filepath.Join(hub.dir, "data")); err == nil {
		t.Error("the node wrote into the site's folder")
	}
	writeFile(t, filepath.Join(hub.dir, "node.toml"), "data = '"+data+"'\nmqtt = 'off'")
	ferry(t, "restore", backup, hub.dir).exits(1).logs("reads its data from")
	hub.start().receives("inbox", "kept")
}

func TestHashesReachOnlyTheirOwnSites(t *testing.T) {
	t.Parallel()
	const user = "[[user]]\nname = '%'\nat = '%'\nrole = 'admin'\npassword_hash = 'file:passwords'\nread = '.*'\n"
	network := newInvitedNetwork(t, strings.ReplaceAll(user, "%", "hub"), strings.ReplaceAll(user, "%", "edge"))
	ferry(t, "check", network.file).exits(0).prints("is missing")
	ferry(t, "sim", network.file, "--for", "2s").exits(0)
	network.initHub().exits(1).logs("password file")
	hashes := map[string]string{}
	for _, password := range []string{"hub", "edge", "changed"} {
		hashes[password] = ferry(t, "passwd").reading(password).line()
	}
	setEdge := func(password string) {
		writeFile(t, filepath.Join(filepath.Dir(network.file), "passwords"), "hub:"+hashes["hub"]+"\nedge:"+hashes[password])
	}
	setEdge("edge")
	network.initHub().exits(0)
	hub, edge := network.site("hub").start(), network.site("edge")
	ferry(t, "join", network.invite("edge").line(), "--out", edge.dir).exits(0)
	atEdge := func(password string, args ...string) *process {
		return edge.ferry(args...).with("FERRY_USER=edge", "FERRY_PASSWORD="+password)
	}
	edge.start()
	atEdge("edge", "plan", network.file).exits(0).prints("0 changes")
	setEdge("changed")
	hub.ferry("plan", network.file).with("FERRY_USER=hub", "FERRY_PASSWORD=hub").exits(0).prints("1 change", "user edge at edge: password replaced")
	network.apply(hub, untilEverywhere).exits(0).prints("password replaced")
	atEdge("changed", "limits").exits(0)
	network.rollback(hub, untilEverywhere).exits(0).prints("password replaced")
	atEdge("edge", "backup", filepath.Join(network.out, "edge.tar")).exits(0)

	var export struct {
		Users []struct {
			Hash string `json:"ferry_password_hash"`
		}
	}
	if edge.http = "edge:edge@" + edge.http; !edge.get("/api/definitions", &export) || len(export.Users) != 1 || export.Users[0].Hash != hashes["edge"] {
		t.Errorf("the edge exports %v", export)
	}
	err := filepath.WalkDir(network.out, func(path string, _ fs.DirEntry, err error) error {
		text, _ := os.ReadFile(path)
		for password, hash := range hashes {
			if strings.Contains(string(text), hash) {
				t.Errorf("%s holds the hash of %q", path, password)
			}
		}
		return err
	})
	if err != nil {
		t.Error(err)
	}
}
