package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
)

// file is one member of an archive. A folder's name ends with a slash.
type file struct {
	name string
	data []byte
	mode fs.FileMode
}

func under(folder string, files []file) []file {
	moved := slices.Clone(files)
	for i := range moved {
		moved[i].name = folder + "/" + moved[i].name
	}
	return moved
}

// inOrder sorts files, each after the folders that hold it, as dpkg needs.
func inOrder(files []file) []file {
	all := slices.Clone(files)
	for _, f := range files {
		for folder, _ := path.Split(f.name); folder != ""; folder, _ = path.Split(strings.TrimSuffix(folder, "/")) {
			all = append(all, file{name: folder, mode: fs.ModeDir | 0o755})
		}
	}
	slices.SortFunc(all, func(a, b file) int { return strings.Compare(a.name, b.name) })
	return slices.CompactFunc(all, func(a, b file) bool { return a.name == b.name })
}

func tarball(files []file, date time.Time) ([]byte, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, f := range inOrder(files) {
		// The zero Typeflag becomes a folder's or a file's, by the name.
		header := tar.Header{Name: f.name, Size: int64(len(f.data)), Mode: int64(f.mode.Perm()), ModTime: date, Uname: "root", Gname: "root", Format: tar.FormatGNU}
		if err := archive.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.data); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return compress(out.Bytes(), gzip.DefaultCompression)
}

func compress(data []byte, level int) ([]byte, error) {
	var out bytes.Buffer
	packer, err := gzip.NewWriterLevel(&out, level)
	if err != nil {
		return nil, err
	}
	_, err = packer.Write(data)
	err = errors.Join(err, packer.Close())
	return out.Bytes(), err
}

func zipFile(files []file, date time.Time) ([]byte, error) {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for _, f := range inOrder(files) {
		header := zip.FileHeader{Name: f.name, Method: zip.Deflate, Modified: date}
		header.SetMode(f.mode)
		member, err := archive.CreateHeader(&header)
		if err != nil {
			return nil, err
		}
		if _, err := member.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}
