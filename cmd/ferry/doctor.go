package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/doctor"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
)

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
			return runDoctor(command.Context(), command.OutOrStdout(), append(args, ".")[0], o)
		},
	}
	o.register(command)
	command.Flags().Lookup("node").Usage = "the running node's HTTP `URL` (default: $FERRY_NODE, or the folder's setting)"
	return command
}

func runDoctor(ctx context.Context, out io.Writer, dir string, o nodeOptions) error {
	options := doctor.Options{Node: o.node, Login: o.login}
	for _, setting := range runSettings {
		options.Settings = append(options.Settings, setting.name)
	}
	var all []doctor.Result
	ok, err := doctor.Run(ctx, dir, options, func(result doctor.Result) {
		if all = append(all, result); !o.asJSON {
			printCheck(out, result)
		}
	})
	if err == nil && o.asJSON {
		err = output.JSON(out, map[string]any{"ok": ok, "checks": all})
	}
	if err == nil && !ok {
		return errReported
	}
	return err
}

func printCheck(out io.Writer, d doctor.Result) {
	fmt.Fprintf(out, "%-7s  %s: %s\n", d.Verdict, d.Name, output.Escape(d.Summary))
	for _, detail := range d.Details {
		fmt.Fprintf(out, "%9s%s\n", "", output.Escape(detail))
	}
}
