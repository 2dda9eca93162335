// Release builds Ferry's archives and Debian packages into bin/release. nfpm writes the packages.
// Run it from the top of the repository, as "make release" does. One commit and one Go release give the same bytes.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const outDir = "bin/release"

// target is a platform. Only those with a Debian architecture get a package.
type target struct{ os, arch, debian string }

var targets = []target{
	{"linux", "amd64", "amd64"},
	{"linux", "arm64", "arm64"},
	{"linux", "arm", "armhf"},
	{"darwin", "amd64", ""},
	{"darwin", "arm64", ""},
	{"windows", "amd64", ""},
}

func (t target) String() string {
	if t.arch == "arm" {
		return t.os + "_armv7"
	}
	return t.os + "_" + t.arch
}

// release is what every target shares.
type release struct {
	version, commit, maintainer string
	date                        time.Time
	files                       map[string][]byte // what every archive holds: the manual, the examples and the shell completions
	nfpm                        string            // an absolute path, or a name on the PATH
}

func main() {
	only := flag.String("only", "", "build just these `targets`, with commas between, such as linux_armv7")
	maintainer := flag.String("maintainer", "", "the packages' contact, as `NAME <ADDRESS>` (default: whoever made the last commit)")
	nfpm := flag.String("nfpm", "nfpm", "the `path` of nfpm, which make release installs")
	flag.Parse()
	if err := run(*only, *maintainer, *nfpm); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(only, maintainer, nfpm string) error {
	chosen, err := choose(only)
	if err != nil {
		return err
	}
	if maintainer, err = chooseMaintainer(maintainer); err != nil {
		return err
	}
	r, err := gather()
	if err != nil {
		return err
	}
	r.maintainer, r.nfpm = maintainer, nfpm
	if err := os.RemoveAll(outDir); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(outDir, "image", "empty"), 0o755); err != nil {
		return err
	}
	var sums strings.Builder
	for _, t := range chosen {
		products, err := r.build(t)
		if err != nil {
			return fmt.Errorf("%s: %w", t, err)
		}
		for _, name := range slices.Sorted(maps.Keys(products)) {
			if err := os.WriteFile(filepath.Join(outDir, name), products[name], 0o644); err != nil {
				return err
			}
			fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(products[name]), name)
			fmt.Println(filepath.Join(outDir, name))
		}
	}
	return os.WriteFile(filepath.Join(outDir, "SHA256SUMS"), []byte(sums.String()), 0o644)
}

func choose(only string) (chosen []target, err error) {
	if only == "" {
		return targets, nil
	}
	for name := range strings.SplitSeq(only, ",") {
		i := slices.IndexFunc(targets, func(t target) bool { return t.String() == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no target %q; choose from %v", name, targets)
		}
		chosen = append(chosen, targets[i])
	}
	return chosen, nil
}

// build returns a target's archive and package, by file name.
func (r *release) build(t target) (map[string][]byte, error) {
	program, err := r.compile(t)
	if err != nil {
		return nil, err
	}
	licences, err := licences(t)
	if err != nil {
		return nil, err
	}
	if t.os == "linux" { // for the Dockerfile
		folder := filepath.Join(outDir, "image", t.arch)
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return nil, err
		}
		if err := os.WriteFile(filepath.Join(folder, "ferry"), program, 0o755); err != nil {
			return nil, err
		}
	}
	return r.pack(t, program, licences)
}
