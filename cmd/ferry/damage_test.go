package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

// rot changes a text wherever the site's log holds it.
func (s *testSite) rot(text string) {
	s.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(s.dir, "data", "*.log"))
	found := false
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if offset := bytes.Index(content, []byte(text)); err == nil && offset >= 0 {
			var file *os.File
			if file, err = os.OpenFile(path, os.O_WRONLY, 0); err == nil {
				_, err = file.WriteAt([]byte("rotten"), int64(offset))
				found, err = true, errors.Join(err, file.Close())
			}
		}
		if err != nil {
			s.t.Fatal(err)
		}
	}
	if !found {
		s.t.Fatalf("the log does not hold %q", text)
	}
}

func precious(first, last int, without ...int) (bodies []string) {
	for n := first; n <= last; n++ {
		if !slices.Contains(without, n) {
			bodies = append(bodies, fmt.Sprintf("precious %d.", n))
		}
	}
	return bodies
}

func TestDamageCostsOnlyTheMessagesThatItHits(t *testing.T) {
	t.Parallel()
	site := newNetwork(t, "two-sites.toml", localQueues).site("edge").start()
	site.ferry("pub", "--queue", "jobs", "--count", "20", "precious {n}.").exits(0)
	ferry(t, "doctor", site.dir, "--node", site.http).exits(0).prints("the node is running")
	site.stop()
	ferry(t, "doctor", site.dir).exits(0).prints("intact")
	site.rot("precious 5.")
	ferry(t, "doctor", site.dir).exits(1).prints("0000000001.log", "queue jobs: 1 message damaged")

	site.rot("precious 9.")
	site.start()
	site.receives("jobs", precious(1, 20, 5, 9)...)
	for range 2 {
		var status node.Status
		site.get("/api/v1/status", &status)
		if status.Damaged.Queued != 2 || !slices.ContainsFunc(status.Problems, func(p federation.Problem) bool { return strings.Contains(p.Message, `"jobs" in vhost "/" has lost 2`) }) {
			t.Fatalf("status has %+v and %+v", status.Damaged, status.Problems)
		}
		site.stop()
		site.start()
	}
}

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	network := newNetwork(t, "two-sites.toml", localQueues)
	site := network.site("edge").start()
	site.ferry("pub", "--queue", "jobs", "--count", "20", "precious {n}.").exits(0)
	file := filepath.Join(t.TempDir(), "edge.tar")
	site.ferry("backup", file).exits(0).prints("PRIVATE KEY")
	site.ferry("backup", file).exits(1).logs("--force")
	site.ferry("backup", file+".data", "--data-only").exits(0).prints("no site key")
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the backup is %v, %v", info, err)
	}
	site.receives("jobs", precious(1, 20)...)
	ferry(t, "restore", file, site.dir, "--force").exits(1).logs("stop the node")
	site.stop()
	ferry(t, "restore", file, site.dir).exits(1).logs("already holds data")
	ferry(t, "restore", file+".data", network.site("hub").dir, "--force").exits(1).logs("the data of edge")
	ferry(t, "restore", file+".data", site.dir, "--force").exits(0).prints("replaced-")
	if err := os.RemoveAll(site.dir); err != nil {
		t.Fatal(err)
	}

	whole, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	odd := func(header tar.Header) string {
		var out bytes.Buffer
		if err := tar.NewWriter(&out).WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
		return out.String() + string(whole)
	}
	for content, want := range map[string]string{
		strings.Replace(string(whole), "precious 7", "precious 8", 1): "checksums",
		string(whole[:len(whole)/2]):                                  "cut short",
		"plain text":                                                  "not a backup",
		odd(tar.Header{Name: "data/../../escaped"}):                   "no part of a site",
		odd(tar.Header{Name: "site.key", Typeflag: tar.TypeSymlink, Linkname: "../escaped"}): "not a plain file",
	} {
		ferry(t, "restore", writeFile(t, file+".bad", content), site.dir).exits(1).logs(want)
		if left, _ := os.ReadDir(site.dir); len(left) > 0 {
			t.Fatalf("a refused backup left %v", left)
		}
	}
	ferry(t, "restore", file, site.dir).exits(0).prints("Restored edge")
	site.start().receives("jobs", precious(1, 20)...)
}
