package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/spf13/cobra"
)

const (
	subPrefetch    = 256
	subConsumerTag = "ferry-sub"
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
				return usagef("--count is at least 1, and --timeout cannot be negative")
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
	defer client.close()
	prefetch := subPrefetch
	if o.count > 0 {
		prefetch = min(prefetch, o.count)
	}
	deliveries, err := o.subscribe(client.channel, prefetch)
	if err != nil {
		return client.explain(ctx, err)
	}
	if o.queue == "" {
		fmt.Fprintf(command.ErrOrStderr(), "watching exchange %q\n", o.exchange)
	}
	printed, err := o.consume(ctx, client, deliveries, prefetch, command.OutOrStdout())
	if err == nil && printed < o.count {
		err = fmt.Errorf("only %d of %s came", printed, counted(o.count, "message"))
	}
	return err
}

func (o *subOptions) subscribe(channel *amqp.Channel, prefetch int) (<-chan amqp.Delivery, error) {
	queue := o.queue
	if queue == "" {
		temporary, err := channel.QueueDeclare("", false, true, true, false, nil)
		if err != nil {
			return nil, err
		}
		queue = temporary.Name
		for _, key := range o.keys {
			if err := channel.QueueBind(queue, key, o.exchange, false, nil); err != nil {
				return nil, err
			}
		}
	}
	if err := channel.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	return channel.Consume(queue, subConsumerTag, false, false, false, false, nil)
}

func (o *subOptions) consume(ctx context.Context, client *amqpClient, deliveries <-chan amqp.Delivery, prefetch int, out io.Writer) (printed int, err error) {
	var unacknowledged uint64 // the tag of the last message printed, until it is acknowledged
	escape := isTerminal(out)
	for err == nil && (o.count == 0 || printed < o.count) {
		var delivery *amqp.Delivery
		if delivery, err = o.next(ctx, client, deliveries); delivery == nil {
			break
		}
		if err = o.print(out, delivery, escape); err != nil {
			break
		}
		printed, unacknowledged = printed+1, delivery.DeliveryTag
		// Each acknowledgement draws another message. The last ones wait until the
		// consumer is cancelled, so that nothing past --count is marked redelivered.
		if o.count == 0 || printed+prefetch <= o.count {
			err, unacknowledged = delivery.Ack(false), 0
		}
	}
	return printed, cmp.Or(err, client.finishConsuming(unacknowledged))
}

// next returns nil, and no error, at a signal or the timeout.
func (o *subOptions) next(ctx context.Context, client *amqpClient, deliveries <-chan amqp.Delivery) (*amqp.Delivery, error) {
	var quiet <-chan time.Time
	if o.timeout > 0 {
		quiet = time.After(o.timeout)
	}
	select {
	case delivery, open := <-deliveries:
		if !open {
			return nil, client.explain(ctx, errors.New("the node ended the subscription; the queue may have been deleted"))
		}
		return &delivery, nil
	case <-quiet:
	case <-ctx.Done():
	}
	return nil, nil
}

func (c *amqpClient) finishConsuming(unacknowledged uint64) error {
	defer time.AfterFunc(closeTimeout, c.abort).Stop()
	err := c.channel.Cancel(subConsumerTag, false)
	if err == nil && unacknowledged != 0 {
		err = c.channel.Ack(unacknowledged, true)
	}
	// The answer to the close shows that the node has read every acknowledgement.
	if err = cmp.Or(err, c.channel.Close()); err != nil {
		return fmt.Errorf("the last messages printed may come again: %w", err)
	}
	return nil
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
		return writeJSON(out, message, "")
	}
	if escape {
		body = printableLines(body)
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

func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
