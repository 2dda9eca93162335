package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/rollout"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/topology"
)

func newRollbackCommand() *cobra.Command {
	var o changeOptions
	command := &cobra.Command{
		Use:   "rollback --operator NET/operator",
		Short: "Apply the previous topology as a new version",
		Long: `Apply the topology that the node ran before its current version, under a new version
number. A second rollback undoes the first. Your topology file is not changed. Flags
and results are as for 'ferry apply'.`,
		Example: "  ferry rollback --operator net/operator --wait 30s",
		Args:    takes(),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, _ []string) error {
			return o.change(command, api, previousTopology)
		}),
	}
	o.register(command)
	return command
}

func previousTopology(operator *federation.Operator, held rollout.Versions) (*topology.Topology, error) {
	if len(held.Previous) == 0 {
		return nil, errors.New("this node has no earlier version; try another node with --node, or apply the old file")
	}
	return operator.Reveal(held.Previous)
}
