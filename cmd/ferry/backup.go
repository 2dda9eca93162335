package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
)

func newBackupCommand() *cobra.Command {
	var o nodeOptions
	var dataOnly, force bool
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Take a consistent copy of a running node",
		Long: `Write a consistent snapshot of a running node to a tar file that only you can read.
It holds every stored message and, unless you give --data-only, the site's private
key and its node.toml, so keep it secret. This command needs the admin role.`,
		Example: "  ferry backup hub.tar --node http://127.0.0.1:15672",
		Args:    takes("FILE"),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, args []string) error {
			if _, err := os.Lstat(args[0]); !errors.Is(err, fs.ErrNotExist) && !force {
				return fmt.Errorf("%s already exists; choose another name, or give --force", args[0])
			}
			ctx, stop := untilSignal(command)
			defer stop()
			info, size, err := api.Backup(ctx, args[0], dataOnly)
			if err != nil {
				return err
			}
			if o.asJSON {
				return output.JSON(command.OutOrStdout(), info)
			}
			holds := "its messages and state, and no site key"
			if slices.Contains(info.Files, "site.key") {
				holds = "its messages, its state and its PRIVATE KEY; keep it secret"
			}
			fmt.Fprintf(command.OutOrStdout(), "Backed up %s to %s (%s). It holds %s.\n", output.Escape(info.Site), output.Escape(args[0]), output.Bytes(size), holds)
			return nil
		}),
	}
	o.register(command)
	command.Flags().BoolVar(&dataOnly, "data-only", false, "leave out the site's key, certificate and settings")
	command.Flags().BoolVar(&force, "force", false, "replace FILE, once the new backup is complete")
	return command
}
