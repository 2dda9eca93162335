package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ferrymq/ferry/topology/password"
)

const (
	maxSecretBytes = 64 << 10
	maxPEMBytes    = 4 << 20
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
		return readSecret(command.InOrStdin())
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

// readText gives UTF-8, whichever byte order mark the input has.
func readText(from io.Reader, maxBytes int64) ([]byte, error) {
	return io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), maxBytes))
}

// readSecret reads one line as an editor or a shell saved it. Spaces count; a byte order mark and line ends do not.
func readSecret(from io.Reader) (string, error) {
	text, err := readText(from, maxSecretBytes+1)
	secret := strings.TrimRight(string(text), "\r\n")
	switch {
	case err != nil:
		return "", err
	case len(text) > maxSecretBytes:
		return "", fmt.Errorf("the secret is longer than %d bytes", maxSecretBytes)
	case secret == "":
		return "", errors.New("the secret is empty")
	case strings.ContainsAny(secret, "\r\n"):
		return "", errors.New("the secret must be on one line")
	}
	return secret, nil
}
