// Package doctor checks a site's folder and its machine for "ferry doctor": settings, keys, the
// network path to each neighbour, the clock, the disk and the store.
//
// It must be safe beside a running node. So it never changes the store, and its probes do not
// disturb the node's links.
package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
)

// The verdicts of a check. Only the last fails the command.
const (
	verdictOK      = "ok"
	verdictSkipped = "skipped"
	verdictWarning = "warning"
	verdictFailed  = "failed"
)

// Result is the outcome of one check.
type Result struct {
	Name    string   `json:"name"`
	Verdict string   `json:"verdict"`
	Summary string   `json:"summary"`
	Details []string `json:"details"`

	Damaged []DamagedMessages `json:"damaged,omitempty"` // of the store check
}

// add records a finding. The worst one becomes the verdict and the summary.
func (d *Result) add(verdict, format string, args ...any) {
	order, text := []string{"", verdictSkipped, verdictOK, verdictWarning, verdictFailed}, fmt.Sprintf(format, args...)
	if slices.Index(order, verdict) > slices.Index(order, d.Verdict) {
		d.Verdict, d.Summary, text = verdict, text, d.Summary
	}
	if text != "" {
		d.Details = append(d.Details, text)
	}
}

// check examines one thing about the site in a folder. Its result needs no Name.
type check struct {
	name string
	run  func(ctx context.Context, dir string) Result
}

func checksFor(s *siteState) []check {
	if s.isAbsent() {
		return []check{{"site-key", reportNoSite}}
	}
	checks := []check{
		{"settings", s.checkSettings},
		{"site-key", s.checkSiteKey},
		{"client-tls", s.checkClientTLS},
		{"port", s.checkPort},
		{"udp", s.checkUDP},
		{"tcp", s.checkTCP},
		{"mtu", s.checkMTU},
		{"socket-buffers", checkSocketBuffers},
		{"clock", s.checkClock},
		{"fsync", s.checkSync},
		{"disk", s.checkDisk},
		{"store", s.checkStore},
		{"permissions", checkKeyModes},
	}
	if s.replica.Name != "" {
		checks = append(checks, check{"replicas", s.checkReplicas})
	}
	return checks
}

// Options say how to reach the site's node if it is running, and which settings have variables.
type Options struct {
	Node     string // its HTTP URL; if empty, $FERRY_NODE or the folder's own setting
	Login    apiclient.Login
	Settings []string // the keys of node.toml that a FERRY_* variable can override
}

// Run checks the site in a folder, and passes each result to report as soon as it is known.
func Run(ctx context.Context, dir string, o Options, report func(Result)) (ok bool, err error) {
	if _, err := os.ReadDir(dir); err != nil {
		return false, fmt.Errorf("%w; give the same folder as to 'ferry run'", err)
	}
	ok = true
	for _, check := range checksFor(loadSite(ctx, dir, o)) {
		d := check.run(ctx, dir)
		d.Name, d.Details = check.name, output.OrEmpty(d.Details)
		ok = ok && d.Verdict != verdictFailed
		report(d)
	}
	return ok, nil
}
