package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

func newTraceCommand() *cobra.Command {
	var o nodeOptions
	var request struct {
		node.Probe
		Wait string `json:"wait"`
	}
	fields := headers{}
	command := &cobra.Command{
		Use:   "trace (--exchange NAME [--key KEY] | --queue NAME) [--to SITE]",
		Short: "Trace a message's path, and show each hop or where it waits",
		Long: `Send a probe along the path that such a message would take, through relays and
shovels and behind any messages that already wait. No consumer gets the probe, and
no counter counts it. Exit status 0 means that it reached every destination and
found a queue.`,
		Example: `  ferry trace --exchange events --key door.open
  ferry trace --exchange sales --key sale.card --header amount=1200 --to london
  ferry trace --queue returns --wait 30s`,
		Args: takes(),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, _ []string) error {
			if (request.Queue == "") == (request.Exchange == "") || request.Queue != "" && request.Key != "" {
				return usage.Errorf("say where the message is published, with --exchange and --key, or with --queue")
			}
			request.Headers = fields
			var trace node.Trace
			if err := api.Post(command.Context(), "trace", request, &trace); err != nil {
				return err
			}
			if !o.asJSON {
				printTrace(command.OutOrStdout(), trace, request.To)
			} else if err := output.JSON(command.OutOrStdout(), trace); err != nil {
				return err
			}
			if !trace.Reached {
				return errReported
			}
			return nil
		}),
	}
	o.register(command)
	o.registerSite(command, "from")
	flags := command.Flags()
	flags.StringVar(&request.Exchange, "exchange", "", "`NAME` of the exchange that it is published to")
	flags.StringVar(&request.Key, "key", "", "its routing `KEY`")
	flags.StringVar(&request.Queue, "queue", "", "publish it straight to the queue of this `NAME` instead")
	flags.StringVar(&request.Vhost, "vhost", "/", "the `VHOST` of the exchange or queue")
	flags.StringVar(&request.To, "to", "", "follow only the path to this `SITE`")
	flags.StringVar(&request.Wait, "wait", "10s", "how long to wait for the probe: a `DURATION` up to 50s, or 25s with --from")
	flags.Var(fields, "header", "a header for selectors; "+headerUsage)
	return command
}

func printTrace(out io.Writer, trace node.Trace, to string) {
	rows, children := output.NewTable("AFTER", "SITE", "WHAT HAPPENS"), map[int]int{}
	for _, hop := range trace.Hops {
		children[hop.After]++
	}
	depths := map[int]int{}
	for _, hop := range trace.Hops {
		depths[hop.ID] = depths[hop.After]
		site := strings.Repeat("  ", depths[hop.ID]) + hop.Site
		if children[hop.After] > 1 { // one of several branches
			site = strings.Repeat("  ", depths[hop.ID]) + "+ " + hop.Site
			depths[hop.ID]++
		}
		for _, line := range describeHop(hop, children[hop.ID] > 0) {
			rows.Add(output.Millis(hop.ElapsedMillis), site, line)
		}
	}
	rows.Print(out, "")
	switch {
	case trace.Reached:
		fmt.Fprintln(out, "\nSuch a message gets through.")
	case !trace.Complete:
		fmt.Fprintln(out, "\nThe probe is still on its way; 'ferry status' shows what is delaying it.")
	case slices.ContainsFunc(trace.Hops, func(hop federation.Hop) bool { return hop.Refusal != "" }):
		fmt.Fprintln(out, "\nSuch a message does not reach all its destinations.")
	default:
		fmt.Fprintf(out, "\nSuch a message enters no queue at %s; 'ferry explain' says why no rule matches.\n", output.Escape(cmp.Or(to, "any site")))
	}
}

func describeHop(hop federation.Hop, leadsOn bool) (lines []string) {
	lane := fmt.Sprintf("lane %s to %s", hop.Lane, hop.To)
	switch hop.State {
	case "refused":
		return []string{"cannot be placed: " + hop.Refusal}
	case "waiting":
		return []string{fmt.Sprintf("%s: WAITS, %s so far: %s", lane, output.Millis(hop.HeldMillis), whyItWaits(hop))}
	case "sent":
		return []string{fmt.Sprintf("%s: left after %s, and %s HAS NOT ANSWERED", lane, output.Millis(hop.HeldMillis), hop.Next)}
	case "passed":
		if lane += ": held " + output.Millis(hop.HeldMillis); hop.Next != "" {
			lane += fmt.Sprintf(", then %s on the link to %s", output.Millis(hop.LinkMillis), hop.Next)
		}
		return []string{lane}
	}
	for _, q := range hop.Queues {
		line := fmt.Sprintf("enters %s: %d ready, %s", output.InVhost("queue "+q.Name, q.Vhost), q.Ready, output.Count(q.Consumers, "consumer"))
		if q.Full {
			line += "; it is FULL, and its overflow rule applies"
		}
		lines = append(lines, line)
	}
	switch {
	case len(lines) > 0:
		return lines
	case leadsOn:
		return []string{"enters no queue at " + hop.Site + ", and goes on"}
	}
	return []string{"enters no queue at " + hop.Site}
}

func whyItWaits(hop federation.Hop) string {
	why := cmp.Or(map[string]string{
		"link-down":        "no link that leads there is up",
		"link-paused":      "the link to " + hop.Next + " is paused",
		"destination-full": hop.Next + " accepts no more, because a queue or a backlog there is full",
		"backlog":          "its turn has not come",
	}[hop.Why], hop.Why)
	if hop.Ahead > 0 {
		why += "; it is behind " + output.Count(hop.Ahead, "message")
	}
	if hop.BacklogFull {
		why += "; the backlog is full, so publishers are blocked or refused"
	}
	return why
}
