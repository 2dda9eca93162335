package main

import (
	"fmt"
	"io"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/federation"
)

func newLinkCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "link",
		Short: "Pause, cap or resume a link for a while",
		Long: `Pause the link between this node and a neighbour, or cap its bandwidth. A pause or
cap applies in both directions, survives restarts, and ends by itself. Meanwhile
messages wait on disk; only those that a relay carries look for another path.
Either end can resume the link.`,
		Example: `  ferry link pause edge --for 30m
  ferry link cap edge 512kbit --for 8h
  ferry link resume edge`,
		Args: takes(),
		RunE: func(*cobra.Command, []string) error { return usage.Errorf("give a subcommand: pause, cap or resume") },
	}
	command.AddCommand(
		newLinkOverrideCommand("pause", "Stop a link's messages for a while", "edge --for 30m", "SITE"),
		newLinkOverrideCommand("cap", "Limit a link's bandwidth for a while", "edge 512kbit --for 8h", "SITE", "BANDWIDTH"),
		newLinkOverrideCommand("resume", "End a link's pause and its cap", "edge", "SITE"),
	)
	return command
}

func newLinkOverrideCommand(verb, short, example string, arguments ...string) *cobra.Command {
	var o nodeOptions
	var request struct {
		For       string `json:"for,omitempty"`
		Bandwidth string `json:"bandwidth,omitempty"`
	}
	command := &cobra.Command{
		Use:     verb,
		Short:   short,
		Example: "  ferry link " + verb + " " + example,
		Args:    takes(arguments...),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, args []string) error {
			if site := args[0]; site == "" || site == "." || site == ".." {
				return usage.Errorf("%q is not a site's name", site)
			}
			if len(args) > 1 {
				request.Bandwidth = args[1]
			}
			var link federation.LinkStatus
			if err := api.Post(command.Context(), "links/"+url.PathEscape(args[0])+"/"+verb, request, &link); err != nil {
				return err
			}
			if o.asJSON {
				return output.JSON(command.OutOrStdout(), link)
			}
			printLinkOverrides(command.OutOrStdout(), link)
			return nil
		}),
	}
	for _, name := range arguments {
		command.Use += " " + name
	}
	o.register(command)
	o.registerSite(command, "site")
	if verb != "resume" {
		command.Flags().StringVar(&request.For, "for", "1h", "how long it lasts: a `DURATION` up to 30d")
	}
	return command
}

func printLinkOverrides(out io.Writer, link federation.LinkStatus) {
	peer := output.Escape(link.Peer)
	if link.Pause != nil {
		fmt.Fprintf(out, "The link to %s is paused for %s.\n", peer, output.Seconds(link.Pause.LeftSeconds+0.5))
	}
	if link.Cap != nil {
		fmt.Fprintf(out, "The link to %s is capped at %.10g kbit/s each way for %s.\n", peer, float64(link.Cap.BitsPerSecond)/1000, output.Seconds(link.Cap.LeftSeconds+0.5))
	}
	if link.Pause == nil && link.Cap == nil {
		fmt.Fprintf(out, "The link to %s is neither paused nor capped.\n", peer)
	}
	if link.State == "down" {
		fmt.Fprintf(out, "The link is down, so %s will be told when it reconnects.\n", peer)
	}
}
