package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/node"
)

func newLimitsCommand() *cobra.Command {
	var o nodeOptions
	var vhost string
	command := &cobra.Command{
		Use:   "limits [NAME VALUE]",
		Short: "Show a running node's limits, or change one",
		Long: `Show the node's limits and how much of each is used, or change one immediately. NAME
and VALUE are written as in a [[limit]] entry. The change survives restarts, and
overrides node.toml and the topology until you set the value to "default".`,
		Example: `  ferry limits
  ferry limits connections 5000
  ferry limits disk 2GiB --vhost shop
  ferry limits connections default`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return takes("NAME", "VALUE")(command, args)
		},
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, args []string) error {
			if len(args) > 0 {
				if err := api.Put(command.Context(), "limits", map[string]string{"vhost": vhost, "name": args[0], "value": args[1]}, &struct{}{}); err != nil {
					return err
				}
			}
			status, err := api.LocalStatus(command.Context())
			if err != nil {
				return err
			}
			limits := slices.DeleteFunc(status.Limits, func(l node.LimitStatus) bool {
				return len(args) > 0 && l.Name != args[0] || vhost != "" && l.Vhost != vhost && (vhost != "*" || l.Vhost == "")
			})
			if o.asJSON {
				return output.JSON(command.OutOrStdout(), map[string]any{"limits": output.OrEmpty(limits)})
			}
			if len(limits) == 0 && len(args) > 0 && args[1] == "default" {
				fmt.Fprintf(command.OutOrStdout(), "The limit on %s is back to its default.\n", args[0])
				return nil
			}
			printLimits(command.OutOrStdout(), limits)
			return nil
		}),
	}
	o.register(command)
	o.registerSite(command, "site")
	command.Flags().StringVar(&vhost, "vhost", "", "use the limits of this `VHOST`, or * for each vhost (default: those of the whole node)")
	return command
}

func printLimits(out io.Writer, limits []node.LimitStatus) {
	if len(limits) == 0 {
		fmt.Fprintln(out, "No such limit is set.")
	}
	rows := output.NewTable("LIMIT", "VHOST", "USED", "OF", "SET BY", "TIMES HIT")
	for _, l := range limits {
		used := formatLimit(l.Name, l.Used)
		if l.Reached {
			used += " (reached)"
		}
		rows.Add(l.Name, cmp.Or(l.Vhost, "-"), used, formatLimit(l.Name, l.Limit), l.Source, l.Hits)
	}
	rows.Print(out, "")
}

func formatLimit(name string, value float64) string {
	switch name {
	case "disk", "memory", "message_size":
		return output.Bytes(int64(value))
	case "publish_rate", "deliver_rate":
		return fmt.Sprintf("%.6g/s", value)
	}
	return fmt.Sprintf("%.0f", value)
}
