package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/topology/password"
)

func newPasswdCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "passwd",
		Short: "Hash a password for a [[user]] entry",
		Long: `Read a password on standard input, and print the hash to put in password_hash of a
[[user]] entry. At a terminal it asks twice and does not show what you type. A
password has 1 to 72 bytes. Spaces count; line ends and a byte order mark do not.`,
		Example: "  ferry passwd\n  ferry passwd < secret.txt",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("it takes no arguments; the password goes on standard input")
			}
			return nil
		},
		RunE: func(command *cobra.Command, _ []string) error {
			secret, err := askPassword(command)
			if err != nil {
				return err
			}
			hash, err := password.Hash(secret)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(command.OutOrStdout(), hash)
			return err
		},
	}
}

func askPassword(command *cobra.Command) (string, error) {
	input, isFile := command.InOrStdin().(*os.File)
	if !isFile || !term.IsTerminal(int(input.Fd())) {
		return apiclient.ReadSecret(command.InOrStdin())
	}
	var typed [2]string
	for i, prompt := range []string{"Password: ", "Again: "} {
		fmt.Fprint(command.ErrOrStderr(), prompt)
		text, err := term.ReadPassword(int(input.Fd()))
		fmt.Fprintln(command.ErrOrStderr())
		if err != nil {
			return "", err
		}
		typed[i] = string(text)
	}
	if typed[0] != typed[1] {
		return "", errors.New("the two passwords differ")
	}
	return typed[0], nil
}
