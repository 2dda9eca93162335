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

func doctorChecks() []doctorCheck {
	return []doctorCheck{
		{"store", checkStore},
		{"permissions", checkKeyModes},
	}
}

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "doctor [SITE_DIR]",
		Short: "Examine a site's folder and its machine",
		Long: `Run each check on the site in SITE_DIR (default: the current folder), and say
what is wrong and what to do about it. The store is read in full and not changed,
which needs the node to be stopped. A failed check gives exit status 1.`,
		Example: "  ferry doctor net/hub",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return doctor(command.Context(), command.OutOrStdout(), append(args, ".")[0], asJSON)
		},
	}
	jsonFlag(command, &asJSON)
	return command
}

func doctor(ctx context.Context, out io.Writer, dir string, asJSON bool) error {
	if _, err := os.ReadDir(dir); err != nil {
		return fmt.Errorf("%w; give the folder that 'ferry run' is given", err)
	}
	var all []diagnosis
	ok := true
	for _, check := range doctorChecks() {
		d := check.run(ctx, dir)
		d.Name, d.Details = check.name, orEmpty(d.Details)
		all, ok = append(all, d), ok && d.Verdict != verdictFailed
		if !asJSON {
			d.print(out)
		}
	}
	if asJSON {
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
