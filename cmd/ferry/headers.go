package main

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
)

const headerUsage = `repeatable; put the value in double quotes to keep a number or boolean as a string`

// plainNumber leaves out spellings such as 007 and 1e3, which are more often identifiers.
var plainNumber = regexp.MustCompile(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?$`)

// headers is the value of the --header flags. Selectors tell 12 from "12", so it does too.
type headers map[string]any

// Set adds one NAME=VALUE.
func (h headers) Set(pair string) error {
	name, text, found := strings.Cut(pair, "=")
	if !found || name == "" || len(name) > amqpclient.MaxNameBytes {
		return errors.New("write NAME=VALUE, with a name of 1 to 255 bytes")
	}
	h[name] = typedValue(text)
	return nil
}

func typedValue(text string) any {
	switch {
	case text == "true" || text == "false":
		return text == "true"
	case len(text) >= 2 && text[0] == '"' && text[len(text)-1] == '"':
		return text[1 : len(text)-1]
	case !plainNumber.MatchString(text):
		return text
	}
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return whole
	}
	if fraction, err := strconv.ParseFloat(text, 64); err == nil && strings.Contains(text, ".") {
		return fraction
	}
	return text // too many digits to keep as a number
}

// Field serves selectors.
func (h headers) Field(name string) any { return h[name] }

// String is the default that help shows.
func (headers) String() string { return "" }

// Type is the placeholder that help shows.
func (headers) Type() string { return "NAME=VALUE" }
