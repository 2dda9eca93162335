package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

// invitationVariable is not FERRY_TOKEN, which is what a client logs in with.
const invitationVariable = "FERRY_INVITATION"

func newJoinCommand() *cobra.Command {
	var (
		config node.JoinConfig
		asJSON bool
	)
	command := &cobra.Command{
		Use:   "join TOKEN --out DIR",
		Short: "Join a network with a token, and write this site's folder",
		Long: `Make a key on this machine, have any running member admit it, and write a folder
for 'ferry run'. The token comes from 'ferry invite'; - reads it from standard input,
which keeps it out of the shell's history. The exit status is 1 if the token is
refused or no member answers.

If it is interrupted, run it again with the same folder. If the folder has an
earlier key of the same site, the new key takes over its data.`,
		Example: `  ferry join - --out shop < token.txt
  ferry run shop`,
		Args: takes("TOKEN"),
		RunE: func(command *cobra.Command, args []string) (err error) {
			if err := checkJoinFlags(config); err != nil {
				return err
			}
			if config.Token, err = readToken(args[0], command.InOrStdin()); err != nil {
				return err
			}
			ctx, stop := untilSignal(command)
			defer stop()
			config.OnFailure = func(err error) { fmt.Fprintf(command.ErrOrStderr(), "%s; trying on\n", output.Escape(err.Error())) }
			joined, err := node.Join(ctx, config)
			if refusal, refused := errors.AsType[*federation.RefusalError](err); refused {
				return errors.New(output.Escape(refusal.Error()))
			} else if err != nil {
				return err
			}
			if asJSON {
				return output.JSON(command.OutOrStdout(), joined)
			}
			fmt.Fprintln(command.OutOrStdout(), output.Escape(fmt.Sprintf("Joined as %s, with the key %s; %s admitted it.", joined.Site, joined.Key, joined.Member)))
			fmt.Fprintln(command.ErrOrStderr(), "Start it with: ferry run", output.Escape(joined.Dir))
			return nil
		},
	}
	flags := command.Flags()
	flags.StringVar(&config.Dir, "out", "", "the folder `DIR` to write into")
	flags.StringSliceVar(&config.Via, "via", nil, "the link `HOST:PORT` of a member, in place of those in the token")
	flags.DurationVar(&config.Wait, "wait", 20*time.Second, "how long to look for a member that answers; 0 is for ever")
	jsonFlag(command, &asJSON)
	return command
}

func checkJoinFlags(config node.JoinConfig) error {
	for _, address := range config.Via {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return usage.Errorf("--via cannot be %q; give HOST:PORT, such as hub.example:7400", address)
		}
	}
	switch {
	case config.Dir == "":
		return usage.Errorf("say where to write the site's folder, with --out DIR")
	case config.Wait < 0:
		return usage.Errorf("--wait cannot be negative")
	}
	return nil
}

func readToken(argument string, stdin io.Reader) (*federation.Token, error) {
	if argument != "-" {
		return federation.ParseToken(argument)
	}
	text, err := io.ReadAll(io.LimitReader(stdin, federation.MaxTokenBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the token: %w", err)
	}
	return federation.ParseToken(string(text))
}

// joinIfInvited lets a container start from a token and an empty volume. The token stays in its
// environment at every later start, when the folder has a key and nothing is left to do.
func joinIfInvited(command *cobra.Command, dir string) error {
	text := os.Getenv(invitationVariable)
	if text == "" || federation.HasIdentity(dir) {
		return nil
	}
	token, err := federation.ParseToken(text)
	if err != nil {
		return fmt.Errorf("%s: %w", invitationVariable, err)
	}
	log, err := newLogger(command)
	if err != nil {
		return err
	}
	ctx, stop := untilSignal(command)
	defer stop()
	joined, err := node.Join(ctx, node.JoinConfig{Token: token, Dir: dir, OnFailure: func(err error) { log.Warn("cannot join yet; trying on", "error", err) }})
	if err == nil {
		log.Info("joined", "site", joined.Site, "key", joined.Key, "admitted_by", joined.Member)
	}
	return err
}
