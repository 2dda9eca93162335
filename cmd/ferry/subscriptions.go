package main

import (
	"fmt"
	"io"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/node"
)

type subscriptionList struct {
	Subscriptions []node.Subscription `json:"subscriptions"`
}

func newSubscriptionsCommand() *cobra.Command {
	command := newSubscriptionsListCommand()
	command.Use = "subscriptions"
	command.Short = "List or remove shared subscriptions"
	command.Long = `Clients create shared subscriptions. Each message of a subscription goes to one of
its members, at any site. With no subcommand, list them.`
	command.Example = `  ferry subscriptions
  ferry subscriptions remove audit`
	command.AddCommand(newSubscriptionsListCommand(), newSubscriptionsRemoveCommand())
	return command
}

func newSubscriptionsListCommand() *cobra.Command {
	var o nodeOptions
	command := &cobra.Command{
		Use:     "list",
		Short:   "List subscriptions, with their members and messages at every site",
		Example: "  ferry subscriptions list --json",
		Args:    takes(),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, _ []string) error {
			var list subscriptionList
			if err := api.Get(command.Context(), "subscriptions", nil, &list); err != nil {
				return err
			}
			if o.asJSON {
				return output.JSON(command.OutOrStdout(), list)
			}
			list.print(command.OutOrStdout())
			return nil
		}),
	}
	o.register(command)
	return command
}

func (l subscriptionList) print(out io.Writer) {
	rows := output.NewTable("NAME", "EXCHANGE", "TOPIC", "DURABLE", "MEMBERS", "PENDING", "SITES (MEMBERS/PENDING)")
	for _, s := range l.Subscriptions {
		var parts []string
		for _, at := range s.Sites {
			part := fmt.Sprintf("%s %d/%d", at.Site, at.Members, at.Pending)
			if !at.Reachable {
				part += " (unreachable)"
			}
			parts = append(parts, part)
		}
		durable := "no"
		if s.Durable {
			durable = "yes"
		}
		if s.Selector != "" {
			s.Topic += " where " + s.Selector
		}
		rows.Add(output.InVhost(s.Name, s.Vhost), s.Exchange, s.Topic, durable, s.Members, s.Pending, strings.Join(parts, ", "))
	}
	fmt.Fprintf(out, "%s.\n", output.Count(len(l.Subscriptions), "subscription"))
	rows.Print(out, "\n")
}

func newSubscriptionsRemoveCommand() *cobra.Command {
	var o nodeOptions
	var vhost string
	command := &cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove a subscription and its messages at every site, unless a member is active",
		Example: "  ferry subscriptions remove audit\n  ferry subscriptions remove 'audit/orders.#'   # one of a name's several filters",
		Args:    takes("NAME"),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, args []string) error {
			path, query := "subscriptions/"+url.PathEscape(args[0]), url.Values{"vhost": {vhost}}
			if err := api.Delete(command.Context(), path, query); err != nil {
				return err
			}
			if o.asJSON {
				return output.JSON(command.OutOrStdout(), map[string]string{"removed": args[0]})
			}
			fmt.Fprintf(command.OutOrStdout(), "Removed %s.\n", output.Escape(args[0]))
			return nil
		}),
	}
	o.register(command)
	command.Flags().StringVar(&vhost, "vhost", "/", "the subscription's `VHOST`")
	return command
}
