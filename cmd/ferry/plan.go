package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/rollout"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

func newPlanCommand() *cobra.Command {
	var o nodeOptions
	var operatorDir string
	var exitCode bool
	command := &cobra.Command{
		Use:   "plan TOPOLOGY",
		Short: "Show what applying a file would change, and what it would strand",
		Long: `Compare a file with the topology that a node runs, and change nothing.

The plan lists stranded messages: those that the new topology would no longer
deliver. It counts them at every site, and names the sites that it could not ask.
A count that cannot be had is "unknown" (-1 in JSON).`,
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
			if operatorDir != "" {
				if err := warnOfUnseen(command, api, operatorDir, network); err != nil {
					return err
				}
			}
			var plan node.Plan
			if err := api.Post(command.Context(), "topology/plan", map[string]string{"source": string(source)}, &plan); err != nil {
				return err
			}
			if o.asJSON {
				err = output.JSON(command.OutOrStdout(), plan)
			} else if printPlan(command.OutOrStdout(), plan); len(plan.Stranded) > 0 {
				fmt.Fprintln(command.OutOrStdout(), "Applying this needs --strand.")
			}
			if err == nil && exitCode && len(plan.Changes) > 0 {
				return errReported
			}
			return err
		}),
	}
	o.register(command)
	operatorFlag(command, &operatorDir)
	command.Flags().BoolVar(&exitCode, "exit-code", false, "exit 1 if the file would change anything")
	return command
}

// warnOfUnseen logs api in with the operator's key, and says so if an apply from that folder would be refused.
func warnOfUnseen(command *cobra.Command, api *apiclient.Client, operatorDir string, network *topology.Topology) error {
	operator, err := openOperator(command, operatorDir)
	if err != nil {
		return err
	}
	held, err := rollout.Fetch(command.Context(), api, operator)
	if err != nil {
		return err
	}
	if refusal := held.CheckUnseen(command.Context(), network); refusal != nil {
		fmt.Fprintln(command.ErrOrStderr(), "warning:", output.Escape(refusal.Error()))
	}
	return nil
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
	notAskedTable(plan.NotAsked).Print(out, "\n")
}
