package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
)

const nodeDefaults = " (default: $FERRY_NODE, or " + apiclient.DefaultURL + ")"

// nodeOptions are the flags of every command that uses a node's HTTP API.
type nodeOptions struct {
	node   string
	site   string // where to act, if not at the node itself
	asJSON bool
	login  apiclient.Login
}

func (o *nodeOptions) register(command *cobra.Command) {
	command.Flags().StringVar(&o.node, "node", "", "the node's HTTP `URL`"+nodeDefaults)
	registerLogin(command, &o.login)
	jsonFlag(command, &o.asJSON)
}

// registerSite adds the flag that makes a command act at another site.
func (o *nodeOptions) registerSite(command *cobra.Command, name string) {
	command.Flags().StringVar(&o.site, name, "", "act at this `SITE`, which the node's site manages")
	// An unset variable in a script must not turn the command on the node itself.
	command.PreRunE = func(*cobra.Command, []string) error {
		if command.Flags().Changed(name) && (o.site == "" || o.site == "." || o.site == "..") {
			return usage.Errorf("--%s needs a site's name", name)
		}
		return nil
	}
}

// action makes a command's RunE from a function that needs the node.
func (o *nodeOptions) action(run func(command *cobra.Command, api *apiclient.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		api, err := apiclient.New(apiclient.NodeURL(o.node), o.login)
		if err != nil {
			return err
		}
		return run(command, api.At(o.site), args)
	}
}

func registerLogin(command *cobra.Command, o *apiclient.Login) {
	flags := command.Flags()
	flags.StringVar(&o.User, "user", "", "log in under this `NAME` (default: the one in the URL, or $FERRY_USER)")
	flags.StringVar(&o.PasswordFile, "password-file", "", "`FILE` with the password (default: the one in the URL, $FERRY_PASSWORD or $FERRY_PASSWORD_FILE)")
	flags.StringVar(&o.TokenFile, "token-file", "", "`FILE` with a JWT to log in with (default: $FERRY_TOKEN or $FERRY_TOKEN_FILE)")
	flags.StringVar(&o.CAFile, "ca-file", "", "PEM `FILE` with the certificate authority to trust (default: $FERRY_CA_FILE, or the system's)")
	flags.StringVar(&o.CertFile, "cert-file", "", "PEM `FILE` with a client certificate (default: $FERRY_CERT_FILE)")
	flags.StringVar(&o.KeyFile, "key-file", "", "PEM `FILE` with its private key (default: $FERRY_KEY_FILE)")
}

// newCredentialsHelp returns a help topic. It is not a command that can be run.
func newCredentialsHelp() *cobra.Command {
	return &cobra.Command{
		Use:   "credentials",
		Short: "How commands log in to a node",
		Long: `Once a node has users, commands must log in. Give a user and password, a token (a
JWT), or a client certificate. Flags override USER:PASSWORD@ in the URL, which
overrides variables. No flag takes a secret itself, because other users of a machine
can read command lines.

  --user                   FERRY_USER
  --password-file          FERRY_PASSWORD or FERRY_PASSWORD_FILE
  --token-file             FERRY_TOKEN or FERRY_TOKEN_FILE
  --cert-file, --key-file  FERRY_CERT_FILE, FERRY_KEY_FILE
  --ca-file                FERRY_CA_FILE

For an https:// or amqps:// node, --ca-file names the certificate authority to
trust; the default is the system's. Given an https:// URL, 'ferry pub' and
'ferry sub' connect to the amqps listener, never the plain one.

The commands plan, apply, history, rollback, rekey and revoke need only the operator's key.`,
	}
}

// destination holds the flags that pub and sub share.
type destination struct {
	node, vhost, exchange, queue string
	login                        apiclient.Login
}

func (d *destination) register(command *cobra.Command, exchangeVerb, queueVerb string) {
	flags := command.Flags()
	flags.StringVar(&d.node, "node", "", "the node's HTTP `URL`, or an amqp:// URL"+nodeDefaults)
	registerLogin(command, &d.login)
	flags.StringVar(&d.vhost, "vhost", "", "`VHOST` (default: the one in an amqp:// URL, or /)")
	flags.StringVar(&d.exchange, "exchange", "", exchangeVerb+" the exchange of this `NAME`")
	flags.StringVar(&d.queue, "queue", "", queueVerb+" the queue of this `NAME`")
}

func (d *destination) check(command *cobra.Command, keys ...string) error {
	switch flags := command.Flags(); {
	case (d.queue != "") == flags.Changed("exchange"):
		return usage.Errorf("give either --exchange NAME or --queue NAME")
	case d.queue != "" && flags.Changed("key"):
		return usage.Errorf("--key goes with --exchange, not with --queue")
	}
	for _, name := range append([]string{d.vhost, d.exchange, d.queue}, keys...) {
		if len(name) > amqpclient.MaxNameBytes {
			return usage.Errorf("names and keys must be at most %d bytes, and one has %d", amqpclient.MaxNameBytes, len(name))
		}
	}
	return nil
}

func (d *destination) dial(ctx context.Context) (*amqpclient.Client, error) {
	return amqpclient.Connect(ctx, apiclient.NodeURL(d.node), d.login, d.vhost)
}

func jsonFlag(command *cobra.Command, asJSON *bool) {
	command.Flags().BoolVar(asJSON, "json", false, "print JSON")
}
