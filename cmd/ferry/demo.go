package main

import (
	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/demo"
)

func newDemoCommand() *cobra.Command {
	var keep, failover bool
	command := &cobra.Command{
		Use:   "demo",
		Short: "Run three sites here, cut the WAN, heal it, and count what arrives",
		Long: `Run three sites in one process, on free loopback ports and in a temporary folder.
AMQP clients publish at two sites and consume at the third, while every packet
between the sites is dropped for 4 s. The exit status is 1 unless each confirmed
message arrives once and in order.

With --keep the sites then run until Ctrl-C, so that you can try their consoles.
They have steady traffic, some dead letters, and a ship that goes out of range now
and then.

With --failover it runs one site of three replicas instead, and the leader's machine
dies under a publisher.`,
		Example: `  ferry demo
  ferry demo --keep
  ferry demo --failover`,
		Args: takes(),
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := untilSignal(command)
			defer stop()
			if failover {
				return demo.RunFailover(ctx, command.OutOrStdout())
			}
			return demo.Run(ctx, command.OutOrStdout(), keep)
		},
	}
	command.Flags().BoolVar(&keep, "keep", false, "afterwards leave the sites running, until Ctrl-C, with traffic, and print their consoles' URLs")
	command.Flags().BoolVar(&failover, "failover", false, "show a replicated site that loses its leader")
	command.MarkFlagsMutuallyExclusive("keep", "failover")
	return command
}
