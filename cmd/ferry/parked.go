package main

import (
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/node"
)

type parkedOptions struct {
	nodeOptions
	filter node.ParkedFilter
}

type parkedList struct {
	Total    int                  `json:"total"`
	Messages []node.ParkedMessage `json:"messages"`
}

func newParkedCommand() *cobra.Command {
	command := newParkedListCommand()
	command.Use = "parked"
	command.Short = "List, replay or discard messages that had nowhere to go"
	command.Long = `A message that has nowhere to go is parked: it stays on disk at the site where that
happened. Examples are a message that no binding or federation takes, and a dead
letter whose exchange is missing. Fix the cause and replay the message, or discard
it.

With no subcommand, list the oldest parked messages, each with its ID and the
reason. These commands need the admin role.`
	command.Example = `  ferry parked
  ferry parked replay --queue returns
  ferry parked discard 17 18`
	command.AddCommand(
		newParkedListCommand(),
		newParkedActionCommand("replay", "Replayed", "Route parked messages again (all by default); exit 1 if some stay parked"),
		newParkedActionCommand("discard", "Discarded", "Delete parked messages permanently"),
	)
	return command
}

func (o *parkedOptions) register(command *cobra.Command) {
	o.nodeOptions.register(command)
	o.registerSite(command, "site")
	command.Flags().StringVar(&o.filter.Queue, "queue", "", "only messages meant for, or dead-lettered from, the queue of this `NAME`")
	command.Flags().StringVar(&o.filter.Exchange, "exchange", "", "only messages meant for the exchange of this `NAME`")
	command.Flags().StringVar(&o.filter.Lane, "lane", "", "only messages that came on the lane of this `NAME`")
}

func newParkedListCommand() *cobra.Command {
	var o parkedOptions
	var limit int
	command := &cobra.Command{
		Use:     "list",
		Short:   "List parked messages, oldest first",
		Example: "  ferry parked list --queue returns --limit 10",
		Args:    takes(),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, _ []string) error {
			if limit < 1 {
				return usage.Errorf("--limit must be at least 1")
			}
			var list parkedList
			query := url.Values{"limit": {strconv.Itoa(limit)}, "queue": {o.filter.Queue}, "lane": {o.filter.Lane}, "exchange": {o.filter.Exchange}}
			if err := api.Get(command.Context(), "parked", query, &list); err != nil {
				return err
			}
			if list.Messages = output.OrEmpty(list.Messages); o.asJSON {
				return output.JSON(command.OutOrStdout(), list)
			}
			list.print(command.OutOrStdout())
			return nil
		}),
	}
	o.register(command)
	command.Flags().IntVar(&limit, "limit", 50, "list at most `N` messages, up to 10000")
	return command
}

func (l parkedList) print(out io.Writer) {
	rows := output.NewTable("ID", "AGE", "SIZE", "FROM", "LANE", "MEANT FOR", "KEY", "WHY")
	for _, m := range l.Messages {
		target := "queue " + m.Queue
		if m.Queue == "" {
			target = "exchange " + m.Exchange
		}
		rows.Add(m.ID, output.Seconds(m.AgeSeconds), output.Bytes(int64(m.Bytes)), m.Origin, m.Lane, output.InVhost(target, m.Vhost), m.Key, m.Reason)
	}
	if len(l.Messages) < l.Total {
		fmt.Fprintf(out, "%s parked; these are the first %d.\n", output.Count(l.Total, "message"), len(l.Messages))
	} else {
		fmt.Fprintf(out, "%s parked.\n", output.Count(l.Total, "message"))
	}
	rows.Print(out, "\n")
}

func newParkedActionCommand(verb, past, short string) *cobra.Command {
	var o parkedOptions
	var all bool
	command := &cobra.Command{
		Use:     verb + " (ID... | --queue NAME | --exchange NAME | --lane NAME | --all)",
		Short:   short,
		Example: fmt.Sprintf("  ferry parked %[1]s 17 18\n  ferry parked %[1]s --queue returns\n  ferry parked %[1]s --all", verb),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, args []string) error {
			// Replaying everything does no harm, but discarding it needs an explicit --all.
			chosen := len(args) > 0 || o.filter.Queue != "" || o.filter.Exchange != "" || o.filter.Lane != ""
			if chosen && all || !chosen && !all && verb == "discard" {
				return usage.Errorf("choose messages by ID, --queue, --exchange or --lane, or else give --all")
			}
			for _, arg := range args {
				id, err := strconv.ParseUint(arg, 10, 64)
				if err != nil {
					return usage.Errorf("%q is not an ID; 'ferry parked' lists them", arg)
				}
				o.filter.IDs = append(o.filter.IDs, id)
			}
			var result node.ParkedResult
			if err := api.Post(command.Context(), "parked/"+verb, o.filter, &result); err != nil {
				return err
			}
			return o.report(command.OutOrStdout(), past, result)
		}),
	}
	if verb == "replay" {
		command.Use = verb + " [ID... | --queue NAME | --exchange NAME | --lane NAME | --all]"
	}
	o.register(command)
	command.Flags().BoolVar(&all, "all", false, "every parked message")
	return command
}

func (o *parkedOptions) report(out io.Writer, past string, result node.ParkedResult) error {
	if !o.asJSON {
		fmt.Fprintf(out, "%s %s.\n", past, output.Count(result.Done, "message"))
	} else if err := output.JSON(out, result); err != nil {
		return err
	}
	slices.Sort(o.filter.IDs)
	if missing := len(slices.Compact(o.filter.IDs)) - result.Done - result.Remaining; missing > 0 {
		return fmt.Errorf("no parked message matches %d of the IDs", missing)
	}
	if result.Remaining > 0 {
		return fmt.Errorf("%s still cannot be placed; 'ferry parked' says why", output.Count(result.Remaining, "message"))
	}
	return nil
}
