package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
)

type subOptions struct {
	destination
	keys    []string
	count   int
	timeout time.Duration
	asJSON  bool
}

func newSubCommand() *cobra.Command {
	var o subOptions
	command := &cobra.Command{
		Use:   "sub (--queue NAME | --exchange NAME [--key KEY]...)",
		Short: "Consume messages and print them",
		Long: `Print each message's body on a line, and acknowledge the message only after that.
Bodies are escaped on a terminal, and unchanged in a file or pipe.

With --queue, messages are taken out of that queue. With --exchange, a temporary
queue gets a copy of what arrives from now on, so other consumers lose nothing. The
node is found as for 'ferry pub'.

With --json, each line is an object with exchange, key, redelivered, content_type,
headers and body. A body that is not UTF-8 is given as body_base64.`,
		Example: `  ferry sub --queue inbox
  ferry sub --queue inbox --count 10 --timeout 30s
  ferry sub --exchange events --key 'door.*' --json`,
		Args: takes(),
		RunE: func(command *cobra.Command, _ []string) error {
			if err := o.check(command, o.keys...); err != nil {
				return err
			}
			if o.timeout < 0 || o.count < 1 && command.Flags().Changed("count") {
				return usage.Errorf("--count must be at least 1, and --timeout cannot be negative")
			}
			return o.run(command)
		},
	}
	o.register(command, "watch", "consume from")
	flags := command.Flags()
	flags.StringArrayVar(&o.keys, "key", []string{"#"}, "binding `KEY` for --exchange; repeatable")
	flags.IntVar(&o.count, "count", 0, "stop after `N` messages and leave the rest queued; exit 1 if fewer came")
	flags.DurationVar(&o.timeout, "timeout", 0, "stop when no message has come for this long")
	flags.BoolVar(&o.asJSON, "json", false, "print one JSON object a line, with the key and headers")
	return command
}

func (o *subOptions) run(command *cobra.Command) error {
	ctx, stop := untilSignal(command)
	defer stop()
	client, err := o.dial(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	ready := func() {
		if o.queue == "" {
			fmt.Fprintf(command.ErrOrStderr(), "watching exchange %q\n", o.exchange)
		}
	}
	out := command.OutOrStdout()
	escape := output.IsTerminal(out)
	subscription := amqpclient.Subscription{Queue: o.queue, Exchange: o.exchange, Keys: o.keys, Count: o.count, Timeout: o.timeout}
	printed, err := client.Consume(ctx, subscription, ready, func(delivery *amqp.Delivery) error { return o.print(out, delivery, escape) })
	if err == nil && printed < o.count {
		err = fmt.Errorf("only %d of %s came", printed, output.Count(o.count, "message"))
	}
	return err
}

// printedMessage is a line of --json. A body that is not UTF-8 is given in base64 instead.
type printedMessage struct {
	Exchange    string  `json:"exchange"`
	Key         string  `json:"key"`
	Redelivered bool    `json:"redelivered"`
	ContentType string  `json:"content_type,omitempty"`
	Headers     any     `json:"headers"`
	Body        *string `json:"body,omitempty"`
	BodyBase64  []byte  `json:"body_base64,omitempty"`
}

func (o *subOptions) print(out io.Writer, delivery *amqp.Delivery, escape bool) error {
	body := string(delivery.Body)
	if o.asJSON {
		message := printedMessage{delivery.Exchange, delivery.RoutingKey, delivery.Redelivered, delivery.ContentType, jsonValue(delivery.Headers), &body, nil}
		if !utf8.ValidString(body) {
			message.Body, message.BodyBase64 = nil, delivery.Body
		}
		return output.JSONLine(out, message)
	}
	if escape {
		body = output.EscapeLines(body)
	}
	_, err := io.WriteString(out, body+"\n")
	return err
}

// jsonValue spells as text the header values that JSON cannot hold, so that no message is unprintable.
func jsonValue(value any) any {
	switch value := value.(type) {
	case amqp.Table:
		table := make(map[string]any, len(value))
		for name, field := range value {
			table[name] = jsonValue(field)
		}
		return table
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = jsonValue(item)
		}
		return list
	case amqp.Decimal:
		return float64(value.Value) / math.Pow10(int(value.Scale))
	case time.Time:
		return value.UTC().Format(time.RFC3339)
	case float32, float64:
		if text := fmt.Sprint(value); text == "NaN" || strings.HasSuffix(text, "Inf") {
			return text
		}
	}
	return value
}
