package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

const (
	pageFile, resultsFile, chartFile = "reference/performance.md", "performance.json", "images/performance.svg"
	beginMarker, endMarker           = "<!-- begin: written by make bench -->\n", "<!-- end: written by make bench -->\n"
)

// results are the outcomes of rows, by name.
type results map[string]*outcome

type outcome struct {
	Setting  string    `json:"setting"`
	Verdicts []verdict `json:"verdicts,omitempty"`
	Figures  []figure  `json:"figures,omitempty"`
	Failures []string  `json:"failures,omitempty"`
}

// verdict is a line of the table of targets.
type verdict struct {
	Case     string `json:"case"`
	Target   string `json:"target"`
	Measured string `json:"measured"`
	Met      bool   `json:"met"`
}

// figure is what one contender did in one case.
type figure struct {
	Case    string  `json:"case"`
	Broker  string  `json:"broker"`
	Peer    string  `json:"peer,omitempty"`
	Fsync   bool    `json:"fsync"`
	Library bool    `json:"library,omitempty"`
	Value   float64 `json:"value"`
	Unit    string  `json:"unit"`
}

func (f figure) isFerry() bool { return f.Peer == "" }

func sortedByValue(figures []figure) []figure {
	slices.SortStableFunc(figures, func(a, b figure) int { return cmp.Compare(a.Value, b.Value) })
	return figures
}

// describe says when, on what and with which versions a row is measured.
func (s settings) describe(now time.Time) string {
	setting := fmt.Sprintf("%s, %s/%s, %d cores", now.UTC().Format(time.DateOnly), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	if _, rest, found := strings.Cut(string(cpus), "model name\t: "); found {
		model, _, _ := strings.Cut(rest, "\n")
		setting += " of " + model
	}
	if commit, err := exec.Command("git", "rev-parse", "--short", "HEAD").Output(); err == nil {
		setting += ", commit " + string(bytes.TrimSpace(commit))
	}
	if version, err := exec.Command(s.natsProgram, "--version").Output(); err == nil {
		setting += ", " + strings.Replace(string(bytes.TrimSpace(version)), ": v", " ", 1)
	}
	if found, _ := filepath.Glob(filepath.Join(s.rabbitRoot, "lib/rabbitmq/plugins/rabbit-*")); len(found) > 0 {
		setting += ", RabbitMQ " + strings.TrimPrefix(filepath.Base(found[0]), "rabbit-")
	}
	return setting
}

// publish lays new outcomes over those that are kept, and writes the page's tables and chart again.
func publish(docsDir string, measured results) error {
	if docsDir == "" {
		return nil
	}
	in := func(name string) string { return filepath.Join(docsDir, name) }
	page, err := os.ReadFile(in(pageFile))
	if err != nil {
		return err
	}
	before, rest, begins := strings.Cut(strings.ReplaceAll(string(page), "\r\n", "\n"), beginMarker)
	_, after, ends := strings.Cut(rest, endMarker)
	if !begins || !ends {
		return fmt.Errorf("%s lacks the lines %q and %q", in(pageFile), beginMarker, endMarker)
	}
	all := results{}
	kept, err := os.ReadFile(in(resultsFile))
	if err == nil {
		err = json.Unmarshal(kept, &all)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read %s: %w", in(resultsFile), err)
	}
	if maps.Copy(all, measured); len(all) == 0 {
		return nil
	}
	if kept, err = json.MarshalIndent(all, "", " "); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(in(resultsFile), append(kept, '\n'), 0o644),
		os.MkdirAll(filepath.Dir(in(chartFile)), 0o755),
		os.WriteFile(in(chartFile), []byte(all.chart()), 0o644),
		os.WriteFile(in(pageFile), []byte(before+beginMarker+all.section()+endMarker+after), 0o644),
	)
}

// inOrder returns the outcomes in the order of the table.
func (all results) inOrder() (names []string, outcomes []*outcome) {
	for _, name := range rowNames() {
		if o := all[name]; o != nil {
			names, outcomes = append(names, name), append(outcomes, o)
		}
	}
	return names, outcomes
}

// cases groups the figures, each case with its best first.
func (all results) cases() (cases [][]figure) {
	_, outcomes := all.inOrder()
	for _, o := range outcomes {
		for _, f := range o.Figures {
			i := slices.IndexFunc(cases, func(c []figure) bool { return c[0].Case == f.Case })
			if i < 0 {
				i, cases = len(cases), append(cases, nil)
			}
			cases[i] = append(cases[i], f)
		}
	}
	for _, figures := range cases {
		if sortedByValue(figures); !figures[0].isTime() {
			slices.Reverse(figures)
		}
	}
	return cases
}

func (f figure) isTime() bool { return f.Unit == "ms" || f.Unit == "s" }
