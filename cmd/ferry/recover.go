package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/node"
)

const recoveryLoses = `Lost: whatever the site confirmed that had not reached this replica, including what
other sites have already handed over. Messages that were consumed but whose
acknowledgement had not reached it are delivered again.`

func newRecoverCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:   "recover REPLICA_DIR",
		Short: "Bring a site back after most of its replicas are lost",
		Long: `Make one stopped replica's data the site's. At its next start it serves alone, and
the other replicas copy from it as they come. Run this on one replica only.

` + recoveryLoses + `

It refuses if another replica that has data still answers, since the two may be able
to go on with nothing lost.`,
		Example: "  ferry recover net/hq.a && ferry run net/hq.a",
		Args:    takes("REPLICA_DIR"),
		RunE: func(command *cobra.Command, args []string) error {
			config, err := node.LoadConfig(args[0])
			if err != nil {
				return err
			}
			if data, source := override(command, "data"); source != "" {
				config.Data = data
			}
			reaches, err := node.ReachReplicas(command.Context(), args[0])
			if err != nil {
				return err
			}
			for _, other := range reaches {
				if other.HasData && !force {
					return fmt.Errorf("replica %s is running and has data; stop it first, or add --force to discard what only it has", other.Name)
				}
			}
			if err := node.Recover(config); err != nil {
				return err
			}
			fmt.Fprintf(command.OutOrStdout(), "%s now holds the site's data. Start it, and then the other replicas.\n%s\n", output.Escape(args[0]), recoveryLoses)
			return nil
		},
	}
	command.Flags().BoolVar(&force, "force", false, "go ahead even though another replica that has data is running")
	command.Flags().String("data", "", "the replica's data `FOLDER`, as for 'ferry run'")
	return command
}
