package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
)

// The verdicts of a check. Only the last fails the command.
const (
	verdictOK      = "ok"
	verdictSkipped = "skipped"
	verdictWarning = "warning"
	verdictFailed  = "failed"
)

// diagnosis is the outcome of one check.
type diagnosis struct {
	Name    string   `json:"name"`
	Verdict string   `json:"verdict"`
	Summary string   `json:"summary"`
	Details []string `json:"details"`

	Damaged []damagedMessages `json:"damaged,omitempty"` // of the store check
}

// doctorCheck examines one thing about the site in a folder. Its diagnosis needs no Name.
type doctorCheck struct {
	name string
	run  func(ctx context.Context, dir string) diagnosis
}

func doctorChecks(p *patient) []doctorCheck {
	if p.isAbsent() {
		return []doctorCheck{{"site-key", reportNoSite}}
	}
	return []doctorCheck{
		{"settings", p.checkSettings},
		{"site-key", p.checkSiteKey},
		{"client-tls", p.checkClientTLS},
		{"port", p.checkPort},
		{"udp", p.checkUDP},
		{"tcp", p.checkTCP},
		{"mtu", p.checkMTU},
		{"socket-buffers", checkSocketBuffers},
		{"clock", p.checkClock},
		{"fsync", p.checkSync},
		{"disk", p.checkDisk},
		{"store", checkStore},
		{"permissions", checkKeyModes},
	}
}

func newDoctorCommand() *cobra.Command {
	var o nodeOptions
	command := &cobra.Command{
		Use:   "doctor [SITE_DIR]",
		Short: "Check a site's keys, network, clock, disk and store",
		Long: `Check the site in SITE_DIR (default: the current folder), and say what is wrong and
how to fix it. The checks cover settings, keys and certificates; UDP, TCP and packet
size to each neighbour; the clock; and the disk.

It is safe to run while the node is running. If the node is stopped, the whole store
is verified too. A failed check gives exit status 1.`,
		Example: "  ferry doctor net/hub",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return doctor(command.Context(), command.OutOrStdout(), append(args, ".")[0], o)
		},
	}
	o.register(command)
	command.Flags().Lookup("node").Usage = "the running node's HTTP `URL` (default: $FERRY_NODE, or the folder's setting)"
	return command
}

func doctor(ctx context.Context, out io.Writer, dir string, o nodeOptions) error {
	if _, err := os.ReadDir(dir); err != nil {
		return fmt.Errorf("%w; give the folder that 'ferry run' is given", err)
	}
	var all []diagnosis
	ok := true
	for _, check := range doctorChecks(newPatient(ctx, dir, o)) {
		d := check.run(ctx, dir)
		d.Name, d.Details = check.name, orEmpty(d.Details)
		all, ok = append(all, d), ok && d.Verdict != verdictFailed
		if !o.asJSON {
			d.print(out)
		}
	}
	if o.asJSON {
		if err := printJSON(out, map[string]any{"ok": ok, "checks": all}); err != nil {
			return err
		}
	}
	if !ok {
		return errReported
	}
	return nil
}

func (d diagnosis) print(out io.Writer) {
	fmt.Fprintf(out, "%-7s  %s: %s\n", d.Verdict, d.Name, printable(d.Summary))
	for _, detail := range d.Details {
		fmt.Fprintf(out, "%9s%s\n", "", printable(detail))
	}
}
