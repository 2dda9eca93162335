package apiclient

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxSecretBytes = 64 << 10
	maxPEMBytes    = 4 << 20
)

// readText gives UTF-8, whichever byte order mark the input has.
func readText(from io.Reader, maxBytes int64) ([]byte, error) {
	return io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), maxBytes))
}

// ReadSecret reads one line as an editor or a shell saved it. Spaces count; a byte order mark and line ends do not.
func ReadSecret(from io.Reader) (string, error) {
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
