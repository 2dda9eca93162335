package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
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
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, args []string) error {
			network, err := loadTopology(command, args[0])
			if err != nil {
				return err
			}
			source, err := network.Redacted()
			if err != nil {
				return err
			}
			var plan node.Plan
			if err := api.Post(command.Context(), "topology/plan", map[string]string{"source": string(source)}, &plan); err != nil {
				return err
			}
			if o.asJSON {
				return output.JSON(command.OutOrStdout(), plan)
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
	fmt.Fprintf(out, "Version %d: %s.\n", plan.Version, output.Count(len(plan.Changes), "change"))
	printPlanDetails(out, plan)
}

func printPlanDetails(out io.Writer, plan node.Plan) {
	for _, change := range plan.Changes {
		fmt.Fprintln(out, " ", output.Escape(change.String()))
	}
	stranded := output.NewTable("STRANDED", "SITE", "WHY")
	for _, s := range plan.Stranded {
		count := "unknown"
		if s.Messages >= 0 {
			count = output.Count(s.Messages, "message")
		}
		stranded.Add(count, s.Site, s.Reason)
	}
	stranded.Print(out, "\n")
}
