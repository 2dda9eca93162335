package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/topology"
)

func newCheckCommand() *cobra.Command {
	var asJSON, strict bool
	command := &cobra.Command{
		Use:   "check TOPOLOGY",
		Short: "Report every error and warning in a topology file",
		Long: `Report every error and warning in a topology file, each as "file:line: what is
wrong; how to fix it". No node is needed. Errors give exit status 1; warnings alone
do so only with --strict. It also says which sites manage others. With --json it
prints ok and problems.`,
		Example: "  ferry check configs/retail.toml",
		Args:    takes("TOPOLOGY"),
		RunE: func(command *cobra.Command, args []string) error {
			return check(command.OutOrStdout(), args[0], asJSON, strict)
		},
	}
	jsonFlag(command, &asJSON)
	command.Flags().BoolVar(&strict, "strict", false, "exit 1 on warnings too")
	return command
}

func check(out io.Writer, path string, asJSON, strict bool) error {
	network, problems := topology.Load(path)
	if network != nil {
		problems = append(problems, network.Warnings()...)
	}
	ok := network != nil && (!strict || len(problems) == 0)
	if asJSON {
		if err := output.JSON(out, map[string]any{"ok": ok, "problems": output.OrEmpty(problems)}); err != nil {
			return err
		}
	} else {
		printProblems(out, problems)
		if network != nil {
			fmt.Fprintf(out, "%s is valid: network %q, %s, %s\n",
				output.Escape(path), network.Network(), output.Count(len(network.Sites()), "site"), output.Count(len(problems), "warning"))
			for _, line := range network.Managers() {
				fmt.Fprintln(out, output.Escape(line))
			}
		}
	}
	if !ok {
		return errReported
	}
	return nil
}

func printProblems(out io.Writer, problems []topology.Problem) {
	for _, problem := range problems {
		fmt.Fprintln(out, output.Escape(problem.String()))
	}
}

// loadTopology reads the file for a command that needs it to be valid.
func loadTopology(command *cobra.Command, path string) (*topology.Topology, error) {
	network, problems := topology.Load(path)
	printProblems(command.ErrOrStderr(), problems)
	if network == nil {
		return nil, errReported
	}
	return network, nil
}
