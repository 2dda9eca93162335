package main

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node"
)

const mainPackage = "./cmd/ferry"

// gather reads the repository.
func gather() (r *release, err error) {
	r = &release{version: node.Version}
	if r.files, err = readFiles(os.DirFS("."), "README.md", "docs", "configs"); err != nil {
		return nil, fmt.Errorf("%w; run this from the top of the repository", err)
	}
	r.commit, r.date = lastCommit()
	for shell, extension := range map[string]string{"bash": "bash", "zsh": "zsh", "fish": "fish", "powershell": "ps1"} {
		here := target{os: runtime.GOOS, arch: runtime.GOARCH}
		if r.files["completions/ferry."+extension], err = goTool(here, "run", "-trimpath", mainPackage, "completion", shell); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func readFiles(tree fs.FS, roots ...string) (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, root := range roots {
		err := fs.WalkDir(tree, root, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && path.Ext(name) != ".go" {
				files[name], err = fs.ReadFile(tree, name)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// lastCommit gives no commit, and the present time, for a source tree without its history.
func lastCommit() (commit string, date time.Time) {
	out, err := exec.Command("git", "log", "-1", "--format=%H %ct").Output()
	hash, stamp, _ := strings.Cut(strings.TrimSpace(string(out)), " ")
	seconds, badStamp := strconv.ParseInt(stamp, 10, 64)
	if err != nil || badStamp != nil {
		fmt.Fprintln(os.Stderr, "release: git names no commit here, so none is stamped")
		return "", time.Now().UTC()
	}
	commit = hash[:12]
	if changes, err := exec.Command("git", "status", "--porcelain").Output(); err != nil || len(changes) > 0 {
		commit += "-modified"
	}
	return commit, time.Unix(seconds, 0).UTC()
}

func goTool(t target, args ...string) ([]byte, error) {
	command := exec.Command("go", args...)
	command.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+t.os, "GOARCH="+t.arch, "GOARM=7", "GOAMD64=v1", "GOARM64=v8.0")
	command.Stderr = os.Stderr
	out, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s: %w", args[0], err)
	}
	return out, nil
}

func (r *release) compile(t target) ([]byte, error) {
	output := filepath.Join(outDir, "program")
	defer os.Remove(output)
	if _, err := goTool(t, "build", "-trimpath", "-buildvcs=false", "-ldflags", "-s -w -X main.commit="+r.commit, "-o", output, mainPackage); err != nil {
		return nil, err
	}
	return os.ReadFile(output)
}

var licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice)([.-](md|txt|[a-z]+))?$`)

// licences joins the terms of every module in a target's program, as most of them require of a binary.
func licences(t target) ([]byte, error) {
	modules, err := goTool(t, "list", "-deps", "-f", "{{with .Module}}{{.Path}} {{.Version}}\t{{.Dir}}{{end}}", mainPackage)
	if err != nil {
		return nil, err
	}
	root, err := goTool(t, "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	for _, line := range slices.Compact(slices.Sorted(strings.Lines(string(modules) + "Go\t" + string(root)))) {
		module, folder, found := strings.Cut(strings.TrimSpace(line), "\t")
		if !found {
			continue
		}
		entries, err := os.ReadDir(folder)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.IsDir() || !licenceName.MatchString(entry.Name()) || path.Ext(entry.Name()) == ".go" {
				continue
			}
			terms, err := os.ReadFile(filepath.Join(folder, entry.Name()))
			if err != nil {
				return nil, err
			}
			fmt.Fprintf(&text, "==== %s: %s\n\n%s\n", strings.TrimSpace(module), entry.Name(), terms)
		}
	}
	return text.Bytes(), nil
}
