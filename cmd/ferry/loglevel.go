package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
)

func newLogLevelCommand() *cobra.Command {
	var o nodeOptions
	command := &cobra.Command{
		Use:   "log-level [debug|info|warn|error]",
		Short: "Show or change how much a running node logs",
		Long:  `Show the node's log level, or change it until the node stops.`,
		Example: `  ferry log-level
  ferry log-level debug`,
		ValidArgs: []string{"debug", "info", "warn", "error"},
		Args:      cobra.MaximumNArgs(1),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, args []string) (err error) {
			if len(args) == 1 && !slices.Contains(command.ValidArgs, args[0]) {
				return usage.Errorf("there is no level %q; choose from %s", args[0], strings.Join(command.ValidArgs, ", "))
			}
			var answer struct {
				Level string `json:"level"`
			}
			if len(args) == 0 {
				err = api.Get(command.Context(), "log-level", nil, &answer)
			} else {
				err = api.Put(command.Context(), "log-level", map[string]string{"level": args[0]}, &answer)
			}
			if err != nil {
				return err
			}
			if o.asJSON {
				return output.JSON(command.OutOrStdout(), answer)
			}
			_, err = fmt.Fprintln(command.OutOrStdout(), output.Escape(answer.Level))
			return err
		}),
	}
	o.register(command)
	o.registerSite(command, "site")
	return command
}
