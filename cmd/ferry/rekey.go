package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/rollout"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/federation"
)

func newRekeyCommand() *cobra.Command {
	var (
		o      changeOptions
		out    string
		finish bool
	)
	command := &cobra.Command{
		Use:   "rekey SITE|operator --operator NET/operator",
		Short: "Replace a site's key, or the operator's, while the network runs",
		Long: `Replacing a site's key takes three steps. First, --out writes the new key to a
folder, and the network accepts both keys. Second, copy those files over the site's
own and restart it. Third, --finish revokes the old key.

'ferry rekey operator' replaces the key in the operator's folder in one step. You
need do nothing at the sites: each refuses the old key once it has the new version.`,
		Example: `  ferry rekey shop-042 --out new-key --operator net/operator
  ferry rekey shop-042 --finish --operator net/operator
  ferry rekey operator --operator net/operator --wait 30s`,
		Args: takes("SITE"),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, args []string) error {
			switch site := args[0]; {
			case site == "operator" && (out != "" || finish):
				return usage.Errorf("the operator's key is replaced in one step, in its own folder; leave out --out and --finish")
			case site == "operator":
				return o.rekeyOperator(command, api)
			case finish == (out != ""):
				return usage.Errorf("give --out FOLDER to make a new key for %s, or --finish once it runs on that key", site)
			case finish:
				o.keyChange = "the old keys of " + site + " are revoked"
				return o.changeKeys(command, api, func(operator *federation.Operator, current []byte) error {
					return operator.RevokeOldKeys(site, current)
				})
			default:
				return o.rekeySite(command, api, site, out)
			}
		}),
	}
	o.registerForKeys(command)
	command.Flags().StringVar(&out, "out", "", "a new `FOLDER` for the site's new key")
	command.Flags().BoolVar(&finish, "finish", false, "revoke the site's old key")
	return command
}

func (o *changeOptions) rekeyOperator(command *cobra.Command, api *apiclient.Client) error {
	o.keyChange = "the operator's key is replaced"
	err := o.changeKeys(command, api, (*federation.Operator).ReplaceKey)
	if o.recorded {
		fmt.Fprintf(command.ErrOrStderr(), "%s holds the new key. Back it up now: earlier copies no longer work.\n", output.Escape(o.operatorDir))
	}
	return err
}

func (o *changeOptions) rekeySite(command *cobra.Command, api *apiclient.Client, site, out string) error {
	o.keyChange = site + " has a new key"
	err := o.submit(command, api, func(operator *federation.Operator, held rollout.Held) ([]byte, error) {
		signed, err := operator.ReplaceSiteKey(site, held.Current, out)
		o.recorded = err == nil
		return signed, err
	})
	if o.recorded {
		fmt.Fprintf(command.ErrOrStderr(), "Copy the files in %s into the folder of %s, and restart it. Then run 'ferry rekey %[2]s --finish', unless its old key is already revoked.\n",
			output.Escape(out), output.Escape(site))
	}
	return err
}
