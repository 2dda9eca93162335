package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"testing/fstest"
	"time"
)

//go:embed debian
var debian embed.FS

// pack returns a target's archive and, on Linux, its Debian package, by file name.
func (r *release) pack(t target, program, licences []byte) (map[string][]byte, error) {
	// The files are held in memory, so that the builder's account, umask and clock do not reach the archive.
	name, tree := fmt.Sprintf("ferry_%s_%s", r.version, t), fstest.MapFS{}
	add := func(file string, data []byte, mode fs.FileMode) {
		file = path.Join(name, file)
		tree[file] = &fstest.MapFile{Data: data, Mode: mode, ModTime: r.date}
		for folder := path.Dir(file); folder != "."; folder = path.Dir(folder) {
			tree[folder] = &fstest.MapFile{Mode: fs.ModeDir | 0o755, ModTime: r.date}
		}
	}
	for file, data := range r.files {
		add(file, data, 0o644)
	}
	add("LICENSES.txt", licences, 0o644)

	var out bytes.Buffer
	if t.os == "windows" {
		add("ferry.exe", program, 0o755)
		archive := zip.NewWriter(&out)
		err := errors.Join(archive.AddFS(tree), archive.Close())
		return map[string][]byte{name + ".zip": out.Bytes()}, err
	}
	add("ferry", program, 0o755)
	compressor := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressor)
	err := errors.Join(archive.AddFS(tree), archive.Close(), compressor.Close())
	products := map[string][]byte{name + ".tar.gz": out.Bytes()}
	if err == nil && t.debian != "" {
		products[fmt.Sprintf("ferry_%s_%s.deb", r.version, t.debian)], err = r.debianPackage(t, tree, name)
	}
	return products, err
}

// debianPackage runs nfpm on one folder of a tree. debian/nfpm.yaml says where each file is installed.
func (r *release) debianPackage(t target, tree fs.FS, folder string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "ferry-release-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	changelog := fmt.Appendf(nil, "- { semver: %q, date: %s, packager: %q, deb: { urgency: medium, distributions: [unstable] }, changes: [{ note: Built from commit %s. }] }",
		r.version, r.date.Format(time.RFC3339), r.maintainer, r.commit)
	if err := errors.Join(os.CopyFS(dir, debian), os.CopyFS(dir, tree), os.Rename(filepath.Join(dir, folder), filepath.Join(dir, "files")),
		os.WriteFile(filepath.Join(dir, "changelog.yaml"), changelog, 0o644)); err != nil {
		return nil, err
	}
	nfpm := exec.Command(r.nfpm, "package", "--config", "debian/nfpm.yaml", "--target", "ferry.deb")
	nfpm.Dir = dir
	nfpm.Env = append(os.Environ(), "VERSION="+r.version, "ARCH="+t.debian, "MAINTAINER="+r.maintainer, fmt.Sprint("SOURCE_DATE_EPOCH=", r.date.Unix()))
	if out, err := nfpm.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("nfpm: %w\n%s", err, out)
	}
	return os.ReadFile(filepath.Join(dir, "ferry.deb"))
}
