// Package archive is the form of a backup: a plain tar file of a site's folder,
// whose last member lists the checksums of the others.
package archive

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"time"
)

const (
	format           = 1
	manifestName     = "backup.json"
	maxManifestBytes = 16 << 20
	maxFiles         = 1 << 17
)

// DataFolder holds the store, both in a site's folder and in a backup.
const DataFolder = "data"

// RosterFile is what a replica has learned of the others.
const RosterFile = "replicas.json"

// SiteFiles are the files outside the data folder that a backup may hold.
func SiteFiles() []string {
	return []string{"site.key", "site.crt", "topology.signed", "node.toml", RosterFile}
}

// Manifest describes a backup.
type Manifest struct {
	Format  int               `json:"format"`
	Site    string            `json:"site"`
	Network string            `json:"network"`
	Taken   time.Time         `json:"taken"`
	SHA256  map[string]string `json:"sha256"` // by file
}

// Writer writes a backup.
type Writer struct {
	out      *tar.Writer
	manifest Manifest
}

// NewWriter starts the backup of a site.
func NewWriter(out io.Writer, site, network string, now time.Time) *Writer {
	return &Writer{tar.NewWriter(out), Manifest{format, site, network, now.UTC().Truncate(time.Second), map[string]string{}}}
}

func (w *Writer) start(name string, size int64) error {
	return w.out.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: w.manifest.Taken})
}

// Add copies one file, whose name has forward slashes.
func (w *Writer) Add(name string, size int64, content io.Reader) error {
	if err := w.start(name, size); err != nil {
		return err
	}
	sum := sha256.New()
	_, err := io.CopyN(io.MultiWriter(w.out, sum), content, size)
	w.manifest.SHA256[name] = hex.EncodeToString(sum.Sum(nil))
	return err
}

// Close ends the backup, which is worthless without that.
func (w *Writer) Close() error {
	text, err := json.Marshal(w.manifest)
	if err == nil {
		err = w.start(manifestName, int64(len(text)))
	}
	if err == nil {
		_, err = w.out.Write(text)
	}
	if err != nil {
		return err
	}
	return w.out.Close()
}

// Read passes each file to take, and then checks them all. Only the plain names that a backup can hold get that far.
func Read(in io.Reader, take func(name string, content io.Reader) error) (Manifest, error) {
	allowed := regexp.MustCompile(`^data/[0-9]{10}\.(log|copy)$`)
	files, sums := tar.NewReader(in), map[string]string{}
	for {
		header, err := files.Next()
		switch {
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
			return Manifest{}, errors.New("it is cut short, or is not a backup of Ferry")
		case err != nil:
			return Manifest{}, fmt.Errorf("it is damaged, or is not a backup of Ferry: %w", err)
		case header.Typeflag != tar.TypeReg:
			return Manifest{}, fmt.Errorf("it holds %.100q, which is not a plain file", header.Name)
		case header.Name == manifestName:
			return check(files, sums)
		case !allowed.MatchString(header.Name) && !slices.Contains(SiteFiles(), header.Name):
			return Manifest{}, fmt.Errorf("it holds %.100q, which is no part of a site", header.Name)
		case sums[header.Name] != "" || len(sums) == maxFiles:
			return Manifest{}, fmt.Errorf("it holds %s twice, or too many files", header.Name)
		}
		sum := sha256.New()
		if err := take(header.Name, io.TeeReader(files, sum)); errors.Is(err, io.ErrUnexpectedEOF) {
			return Manifest{}, fmt.Errorf("it is cut short in %s", header.Name)
		} else if err != nil {
			return Manifest{}, err
		}
		sums[header.Name] = hex.EncodeToString(sum.Sum(nil))
	}
}

func check(in io.Reader, sums map[string]string) (m Manifest, err error) {
	switch err := json.NewDecoder(io.LimitReader(in, maxManifestBytes)).Decode(&m); {
	case err != nil:
		return m, fmt.Errorf("its %s is unreadable: %w", manifestName, err)
	case m.Format != format:
		return m, fmt.Errorf("it is in format %d, and this release reads format %d", m.Format, format)
	case !maps.Equal(m.SHA256, sums):
		return m, errors.New("it is damaged: its files do not match their checksums")
	}
	return m, nil
}
