package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/federation"
)

type versionList struct {
	Versions []federation.LogEntry `json:"versions"`
}

func newHistoryCommand() *cobra.Command {
	var o nodeOptions
	var operatorDir string
	command := &cobra.Command{
		Use:     "history",
		Short:   "List the last 32 versions of the topology, newest first",
		Example: "  ferry history",
		Args:    takes(),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, _ []string) (err error) {
			if operatorDir != "" {
				if api.Operator, err = openOperator(command, operatorDir); err != nil {
					return err
				}
			}
			var list versionList
			if err := api.Get(command.Context(), "topology/history", nil, &list); err != nil {
				return err
			}
			if o.asJSON {
				return output.JSON(command.OutOrStdout(), list)
			}
			rows := output.NewTable("VERSION", "TIME", "HASH", "MESSAGE")
			for _, v := range list.Versions {
				at := "-"
				if !v.Time.IsZero() {
					at = v.Time.Format(time.RFC3339)
				}
				rows.Add(v.Number, at, fmt.Sprintf("%.12s", v.Hash), cmp.Or(v.Message, "-"))
			}
			rows.Print(command.OutOrStdout(), "")
			return nil
		}),
	}
	o.register(command)
	operatorFlag(command, &operatorDir)
	return command
}
