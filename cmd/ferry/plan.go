package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/node"
)

func newPlanCommand() *cobra.Command {
	var o nodeOptions
	command := &cobra.Command{
		Use:   "plan TOPOLOGY",
		Short: "Show what applying a file would change, and what it would strand",
		Long: `Compare a file with the topology that a node runs, and change nothing.

The plan lists stranded messages: those that the new topology would no longer
deliver. It counts them at the node that you ask. Where another site may hold some,
the count is "unknown" (-1 in JSON).`,
		Example: "  ferry plan network.toml",
		Args:    takes("TOPOLOGY"),
		RunE: o.action(func(command *cobra.Command, api *apiClient, args []string) error {
			network, err := loadTopology(command, args[0])
			if err != nil {
				return err
			}
			var plan node.Plan
			if err := api.post(command.Context(), "topology/plan", map[string]string{"source": string(network.Source())}, &plan); err != nil {
				return err
			}
			if o.asJSON {
				return printJSON(command.OutOrStdout(), plan)
			}
			printPlan(command.OutOrStdout(), plan)
			if len(plan.Stranded) > 0 {
				fmt.Fprintln(command.OutOrStdout(), "Applying this needs --strand.")
			}
			return nil
		}),
	}
	o.register(command)
	return command
}

func printPlan(out io.Writer, plan node.Plan) {
	fmt.Fprintf(out, "Version %d: %s.\n", plan.Version, counted(len(plan.Changes), "change"))
	for _, change := range plan.Changes {
		fmt.Fprintln(out, " ", printable(change.String()))
	}
	stranded := newTable("STRANDED", "SITE", "WHY")
	for _, s := range plan.Stranded {
		count := "unknown"
		if s.Messages >= 0 {
			count = counted(s.Messages, "message")
		}
		stranded.add(count, s.Site, s.Reason)
	}
	stranded.print(out, "\n")
}
