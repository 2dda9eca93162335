package main

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func packed(t *testing.T, name string) map[string][]byte {
	r := release{
		version: "1.2.3", maintainer: "Ferry <ferry@example.invalid>", date: time.Unix(1_700_000_000, 0).UTC(),
		files: must(readFiles(os.DirFS("../.."), "README.md", "docs", "configs")), nfpm: os.Getenv("NFPM"),
	}
	for _, shell := range []string{"bash", "zsh", "fish"} {
		r.files["completions/ferry."+shell] = []byte(shell)
	}
	target := must(choose(name))[0]
	if target.debian != "" && r.nfpm == "" {
		t.Skip("it needs nfpm; run make test-release")
	}
	return must(r.pack(target, []byte("the program"), []byte("terms")))
}

func TestSystemToolsReadTheLinuxFiles(t *testing.T) {
	if _, err := exec.LookPath("dpkg-deb"); err != nil {
		t.Skip("no dpkg-deb here")
	}
	products := packed(t, "linux_armv7")
	t.Chdir(t.TempDir())
	for name, data := range products {
		if err := os.WriteFile(name, data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	script := `set -e; deb=ferry_1.2.3_armhf.deb
		dpkg-deb --field $deb Version Architecture; dpkg-deb --raw-extract $deb root; tar xzf ferry_1.2.3_linux_armv7.tar.gz
		cmp root/usr/bin/ferry ferry_1.2.3_linux_armv7/ferry; test -x ferry_1.2.3_linux_armv7/ferry
		cd root; md5sum --quiet -c DEBIAN/md5sums; test -x usr/bin/ferry; test ! -e var
		for script in postinst prerm postrm; do test -x DEBIAN/$script; sh -n DEBIAN/$script; done
		cd usr/lib; test -s systemd/system/ferry@.service; test -s systemd/system/ferry.service; test -s sysctl.d/30-ferry.conf`
	if out, err := exec.Command("sh", "-xc", script).CombinedOutput(); err != nil || !strings.Contains(string(out), "Version: 1.2.3\nArchitecture: armhf\n") {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestWindowsGetsAZip(t *testing.T) {
	data := packed(t, "windows_amd64")["ferry_1.2.3_windows_amd64.zip"]
	archive := must(zip.NewReader(bytes.NewReader(data), int64(len(data))))
	if got := must(fs.ReadFile(archive, "ferry_1.2.3_windows_amd64/ferry.exe")); string(got) != "the program" {
		t.Errorf("ferry.exe holds %q", got)
	}
}

func TestPackingIsRepeatable(t *testing.T) {
	for _, target := range []string{"darwin_arm64", "windows_amd64", "linux_amd64"} {
		t.Run(target, func(t *testing.T) {
			again := packed(t, target)
			for name, data := range packed(t, target) {
				if !bytes.Equal(data, again[name]) {
					t.Errorf("%s differs between two runs", name)
				}
			}
		})
	}
}

func TestBothUnitsAreConfinedAlike(t *testing.T) {
	own := regexp.MustCompile(`(?m)^(#|Description=|AssertPathExists=|ExecStart=|StateDirectory=).*\n`)
	shared := func(name string) string {
		return own.ReplaceAllString(string(must(os.ReadFile(filepath.Join("../../configs/systemd", name)))), "")
	}
	if site, lone := shared("ferry@.service"), shared("ferry.service"); site != lone {
		t.Errorf("the units differ:\n%s\n%s", site, lone)
	}
}

func TestTheMaintainerIsGivenOrElseSomebodyReal(t *testing.T) {
	const given = "Ann Example <ann@example.com>"
	if got := must(chooseMaintainer(given)); got != given {
		t.Errorf("got %q", got)
	}
	for _, bad := range []string{"ann@example.com", "Ann", "Ann <ann>", given + "\nDepends: x"} {
		if _, err := chooseMaintainer(bad); err == nil {
			t.Errorf("%q was taken", bad)
		}
	}
	t.Chdir(t.TempDir())
	t.Setenv("GIT_DIR", ".git")
	if got, _ := chooseMaintainer(""); got != builder() {
		t.Errorf("with no history it is %q", got)
	}
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("no git here")
	}
	t.Setenv("GIT_COMMITTER_NAME", "Ann Example")
	t.Setenv("GIT_COMMITTER_EMAIL", "ann@example.com")
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	must(exec.Command("git", "init").Output())
	must(exec.Command("git", "commit", "--allow-empty", "--author", "Bob <bob@example.com>", "-m", "Start").Output())
	if got := must(chooseMaintainer("")); got != given {
		t.Errorf("with a commit it is %q", got)
	}
}

// A Go program that panics or runs out of memory exits with status 2, as wrong usage does.
func TestTheUnitRestartsAfterAnyExit(t *testing.T) {
	unit := string(must(os.ReadFile("../../configs/systemd/ferry@.service")))
	if !strings.Contains(unit, "\nRestart=always\n") || strings.Contains(unit, "RestartPreventExitStatus") {
		t.Errorf("some exit leaves the site down:\n%s", unit)
	}
}
