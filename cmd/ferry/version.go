package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/node"
)

// commit is set by make release. Other builds have what the go command recorded, if anything.
var commit string

func builtFrom() string {
	info, ok := debug.ReadBuildInfo()
	if commit != "" || !ok {
		return commit
	}
	var revision, modified string
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			revision = fmt.Sprintf("%.12s", setting.Value)
		} else if setting.Key == "vcs.modified" && setting.Value == "true" {
			modified = "-modified"
		}
	}
	return revision + modified
}

type buildVersion struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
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
			v := buildVersion{node.Version, builtFrom(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			if asJSON {
				return output.JSON(command.OutOrStdout(), v)
			}
			from := ""
			if v.Commit != "" {
				from = ", commit " + v.Commit
			}
			_, err := fmt.Fprintf(command.OutOrStdout(), "ferry %s (%s, %s%s)\n", v.Version, v.Go, v.Platform, from)
			return err
		},
	}
	jsonFlag(command, &asJSON)
	return command
}
