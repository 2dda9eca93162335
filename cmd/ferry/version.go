package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/node"
)

type buildVersion struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func newVersionCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Example: "  ferry version --json",
		Args:    takes(),
		RunE: func(command *cobra.Command, _ []string) error {
			v := buildVersion{node.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			if asJSON {
				return printJSON(command.OutOrStdout(), v)
			}
			_, err := fmt.Fprintf(command.OutOrStdout(), "ferry %s (%s, %s)\n", v.Version, v.Go, v.Platform)
			return err
		},
	}
	jsonFlag(command, &asJSON)
	return command
}
