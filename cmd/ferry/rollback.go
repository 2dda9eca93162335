package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/rollout"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/topology"
)

func newRollbackCommand() *cobra.Command {
	var o changeOptions
	var to uint64
	command := &cobra.Command{
		Use:   "rollback --operator NET/operator",
		Short: "Apply an earlier topology as a new version",
		Long: `Apply the topology that the node ran before, with its users and passwords, as a new
version. A second rollback undoes the first. Your topology file is not changed.
Flags and results are as for 'ferry apply'.`,
		Example: "  ferry rollback --to 12 --operator net/operator --wait 30s",
		Args:    takes(),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, _ []string) error {
			if to == 0 && command.Flags().Changed("to") {
				return usage.Errorf("versions count from 1")
			}
			return o.change(command, api, func(held rollout.Held) (*topology.Topology, error) {
				earlier, number, err := held.Earlier(command.Context(), to)
				o.message = cmp.Or(o.message, fmt.Sprint("rollback to version ", number))
				return earlier, err
			})
		}),
	}
	o.register(command)
	command.Flags().Uint64Var(&to, "to", 0, "go back to version `N` of 'ferry history'")
	return command
}
