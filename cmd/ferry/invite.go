package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/federation"
)

const maxInvitationLife = 366 * 24 * time.Hour

func newInviteCommand() *cobra.Command {
	var (
		operatorDir, expires string
		replace, asJSON      bool
	)
	command := &cobra.Command{
		Use:   "invite SITE --operator NET/operator",
		Short: "Sign a token with which a new machine joins as a site",
		Long: `Print a token that admits one declared site, once. Name a replica as SITE.REPLICA.
No node need be running. Keep the token secret until 'ferry join' has used it.
'ferry revoke SITE --invitations' withdraws it.`,
		Example: `  ferry invite shop-042 --operator net/operator
  ferry invite shop-042 --operator net/operator --replace --expires 12h`,
		Args: takes("SITE"),
		RunE: func(command *cobra.Command, args []string) error {
			lasts, ok := flagValue(expires).Duration()
			if !ok || lasts < time.Second || lasts > maxInvitationLife {
				return usage.Errorf("--expires cannot be %q; give a time from a second to a year, such as 12h or 7d", expires)
			}
			if operatorDir == "" {
				return errNoOperator
			}
			operator, err := openOperator(command, operatorDir)
			if err != nil {
				return err
			}
			token, err := operator.Invite(args[0], lasts, replace)
			if err != nil {
				return err
			}
			if asJSON {
				return output.JSON(command.OutOrStdout(), map[string]any{"token": token.Text(), "expires": token.Expires()})
			}
			fmt.Fprintln(command.OutOrStdout(), token.Text())
			fmt.Fprintf(command.ErrOrStderr(), "This admits %s once, until %s. On its machine, run: ferry join TOKEN --out DIR\n", output.Escape(args[0]), token.Expires().Format(time.RFC3339))
			return nil
		},
	}
	operatorFlag(command, &operatorDir)
	command.Flags().StringVar(&expires, "expires", "7d", "how long the token can be used, as a `TIME`")
	command.Flags().BoolVar(&replace, "replace", false, "move the site to a new machine; once that joins, the old key is shut out")
	jsonFlag(command, &asJSON)
	return command
}

var errNoOperator = usage.Errorf("--operator is required; give the folder with the network's key, as in --operator net/operator")

func operatorFlag(command *cobra.Command, dir *string) {
	command.Flags().StringVar(dir, "operator", "", "the operator's `FOLDER`, which 'ferry init' wrote")
}

func openOperator(command *cobra.Command, dir string) (*federation.Operator, error) {
	for _, path := range federation.ExposedKeys(dir) {
		fmt.Fprintf(command.ErrOrStderr(), "warning: other users may read %s; chmod 600 it\n", output.Escape(path))
	}
	return federation.OpenOperator(dir)
}
