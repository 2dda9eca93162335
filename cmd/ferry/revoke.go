package main

import (
	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/rollout"
	"github.com/ferrymq/ferry/federation"
)

func newRevokeCommand() *cobra.Command {
	var (
		o           changeOptions
		invitations bool
		keep        string
	)
	command := &cobra.Command{
		Use:   "revoke SITE --operator NET/operator",
		Short: "Revoke a site's keys permanently",
		Long: `Revoke every key and invitation of a site, for example when its machine is stolen.
Each other site closes its links to it on getting the new version. No rollback or
later version lets those keys back in.

Messages for the site wait until 'ferry invite' or 'ferry rekey' gives it a new key,
or until you apply a topology without it.`,
		Example: "  ferry revoke shop-042 --operator net/operator --wait 30s",
		Args:    takes("SITE"),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, args []string) error {
			revoke := (*federation.Operator).Revoke
			switch o.keyChange = "every key of " + args[0] + " is revoked"; {
			case invitations:
				o.keyChange, revoke = "the unused invitations of "+args[0]+" are revoked", (*federation.Operator).RevokeInvitations
			case command.Flags().Changed("keep"):
				o.keyChange = args[0] + " keeps only the key " + keep
				revoke = func(operator *federation.Operator, name string, current []byte) error {
					return operator.KeepKey(name, keep, current)
				}
			}
			return o.changeKeys(command, api, func(operator *federation.Operator, current []byte) error { return revoke(operator, args[0], current) })
		}),
	}
	o.registerForKeys(command)
	command.Flags().BoolVar(&invitations, "invitations", false, "revoke only the site's unused invitations")
	command.Flags().StringVar(&keep, "keep", "", "if two machines have joined as the site, revoke all but this `KEY`, which status shows")
	command.MarkFlagsMutuallyExclusive("invitations", "keep")
	return command
}

// registerForKeys is register for a command that changes no rule. Any stranded messages were
// stranded before, and must not block a change of keys.
func (o *changeOptions) registerForKeys(command *cobra.Command) {
	o.registerKey(command)
	o.strand = true
}

// changeKeys makes a change in the operator's folder, and applies the node's topology again so that it takes effect.
func (o *changeOptions) changeKeys(command *cobra.Command, api *apiclient.Client, change func(operator *federation.Operator, current []byte) error) error {
	return o.submit(command, api, func(operator *federation.Operator, held rollout.Held) ([]byte, error) {
		current, err := federation.ReadVersion(held.Current)
		if err != nil {
			return nil, err
		}
		if err := change(operator, held.Current); err != nil {
			return nil, err
		}
		o.recorded = true
		return operator.Sign(current.Topology, held.Current)
	})
}
