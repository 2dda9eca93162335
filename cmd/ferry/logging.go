package main

import (
	"cmp"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
)

func addLogFlags(command *cobra.Command) {
	command.Flags().String("log-level", "", "log `LEVEL`: debug, info, warn or error (default info)")
	command.Flags().String("log-format", "", "`FORMAT` of the log: text or json (default text)")
}

func newLogger(command *cobra.Command) (*slog.Logger, error) {
	var level slog.Level
	if value, source := override(command, "log-level"); level.UnmarshalText([]byte(cmp.Or(value, "info"))) != nil {
		return nil, usage.Errorf("%s is debug, info, warn or error, not %q", source, value)
	}
	switch format, source := override(command, "log-format"); format {
	case "", "text":
		return slog.New(slog.NewTextHandler(command.ErrOrStderr(), &slog.HandlerOptions{Level: level})), nil
	case "json":
		return slog.New(slog.NewJSONHandler(command.ErrOrStderr(), &slog.HandlerOptions{Level: level, ReplaceAttr: asText})), nil
	default:
		return nil, usage.Errorf("%s is text or json, not %q", source, format)
	}
}

// asText has JSON spell addresses and durations as the text format does.
func asText(_ []string, a slog.Attr) slog.Attr {
	if _, spelt := a.Value.Any().(fmt.Stringer); spelt && a.Value.Kind() != slog.KindTime {
		a.Value = slog.StringValue(a.Value.String())
	}
	return a
}
