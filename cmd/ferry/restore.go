package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/node"
)

func newRestoreCommand() *cobra.Command {
	var asJSON, force bool
	command := &cobra.Command{
		Use:   "restore FILE SITE_DIR",
		Short: "Restore a site from a backup",
		Long: `Verify a file that 'ferry backup' wrote, and unpack it into SITE_DIR, which is
created if needed. The site must not be running, there or anywhere else. Messages
that were consumed after the backup are delivered again.`,
		Example: "  ferry restore hub.tar net/hub",
		Args:    takes("FILE", "SITE_DIR"),
		RunE: func(command *cobra.Command, args []string) error {
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			info, err := node.Restore(file, args[1], force)
			if errors.Is(err, node.ErrOccupied) {
				return fmt.Errorf("%w; nothing was changed, and --force would move what is there aside", err)
			} else if err != nil {
				return err
			}
			out := command.OutOrStdout()
			if asJSON {
				return output.JSON(out, info)
			}
			fmt.Fprintf(out, "Restored %s, as of %s, into %s.\n", output.Escape(info.Site), info.Taken.Format(time.RFC3339), output.Escape(args[1]))
			if info.SetAside != "" {
				fmt.Fprintf(out, "What it replaced is in %s.\n", output.Escape(info.SetAside))
			}
			if info.Replica != "" {
				fmt.Fprintf(out, "This folder is replica %s. Run 'ferry recover' on it to make this the site's data; otherwise any replica that has data overrules it.\n", output.Escape(info.Replica))
			}
			if info.Damaged {
				fmt.Fprintln(out, "Its store was already damaged when it was copied; 'ferry doctor' says how.")
			}
			return nil
		},
	}
	jsonFlag(command, &asJSON)
	command.Flags().BoolVar(&force, "force", false, "move existing data, keys and settings aside, to a folder inside SITE_DIR")
	return command
}
