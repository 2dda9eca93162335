package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
)

func newGraphCommand() *cobra.Command {
	var format string
	command := &cobra.Command{
		Use:   "graph TOPOLOGY",
		Short: "Draw what flows where, and the links that carry it",
		Long: `Draw the message flows and the links of a topology file on standard output. Sites
that are configured alike share a box. SVG needs no other program.`,
		Example: `  ferry graph configs/retail.toml > retail.svg
  ferry graph configs/ring.toml --format mermaid`,
		Args: takes("TOPOLOGY"),
		RunE: func(command *cobra.Command, args []string) error {
			if !slices.Contains([]string{"svg", "dot", "mermaid"}, format) {
				return usage.Errorf("--format is svg, dot or mermaid, not %q", format)
			}
			network, err := loadTopology(command, args[0])
			if err != nil {
				return err
			}
			drawing, err := network.Graph(format)
			if err != nil {
				return err
			}
			_, err = command.OutOrStdout().Write(drawing)
			return err
		},
	}
	command.Flags().StringVar(&format, "format", "svg", "svg, dot or mermaid")
	return command
}
