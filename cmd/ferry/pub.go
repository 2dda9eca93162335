package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/spf13/cobra"
)

const (
	maxLineBytes = 16 << 20
	// confirmWindow is how many messages may await their confirm.
	confirmWindow = 256
)

type pubOptions struct {
	destination
	key         string
	contentType string
	headers     headers
	count       int
	numbered    bool
}

func newPubCommand() *cobra.Command {
	o := pubOptions{headers: headers{}}
	command := &cobra.Command{
		Use:   "pub (--exchange NAME [--key KEY] | --queue NAME) [BODY...]",
		Short: "Publish messages and wait until they are on disk",
		Long: `Publish each argument as one persistent message. With no arguments, publish each
line of standard input, without its line end; a line must be under 16 MiB.

Exit status 0 means that the node confirmed every message. If the node refuses a
message or cannot route it, the command stops, says how many were accepted, and
exits 1. Up to 256 later messages may already have been sent.

In --header, values such as 12, 1.5, true and false are sent as numbers and
booleans. Other values, such as 007 or anything in double quotes, are sent as
strings.

Given an HTTP URL, the command asks the node for its AMQP address. It waits up to 2
s for a node on this machine that is still starting. You can also give --node
amqp://USER:PASSWORD@HOST:PORT/VHOST.`,
		Example: `  ferry pub --exchange events --key door.open '{"door": 4}'
  ferry pub --queue jobs --header attempt=1 < jobs.ndjson
  ferry pub --exchange events --count 1000 'message {n}'`,
		RunE: func(command *cobra.Command, args []string) error {
			o.numbered = command.Flags().Changed("count")
			if err := o.check(command, o.key); err != nil {
				return err
			}
			if o.count < 1 {
				return usagef("--count is at least 1")
			}
			if len(o.contentType) > maxNameBytes {
				return usagef("--content-type holds at most %d bytes", maxNameBytes)
			}
			return o.run(command, args)
		},
	}
	o.register(command, "publish to", "publish straight to")
	flags := command.Flags()
	flags.StringVar(&o.key, "key", "", "routing `KEY`")
	flags.Var(o.headers, "header", "a header; "+headerUsage)
	flags.StringVar(&o.contentType, "content-type", "", "the bodies' media `TYPE`")
	flags.IntVar(&o.count, "count", 1, "publish each body `N` times, with {n} in it replaced by 1 to N")
	return command
}

func (o *pubOptions) run(command *cobra.Command, args []string) error {
	ctx, stop := untilSignal(command)
	defer stop()
	client, err := o.dial(ctx)
	if err != nil {
		return err
	}
	defer client.close()
	defer context.AfterFunc(ctx, client.abort)() // a publish that the node holds back does not watch ctx
	go reportBlocking(command.ErrOrStderr(), client.connection.NotifyBlocked(make(chan amqp.Blocking, 1)))

	if o.queue != "" {
		o.key = o.queue
	}
	bodies, readErr := make(chan []byte), make(chan error, 1)
	go func() {
		defer close(bodies)
		readErr <- o.readBodies(ctx, command.InOrStdin(), args, bodies)
	}()
	tally, err := client.publish(ctx, o.exchange, o.key, amqp.Publishing{Headers: amqp.Table(o.headers), ContentType: o.contentType}, bodies)
	switch {
	case err != nil:
	case tally.returned > 0 && o.queue != "":
		err = fmt.Errorf("unroutable: this site has no queue %q; declare it in the topology or from a client", o.queue)
	case tally.returned > 0:
		err = fmt.Errorf("unroutable: no queue or federation takes key %q from exchange %q; 'ferry explain' says why", o.key, o.exchange)
	case tally.refused > 0:
		err = errors.New("refused: a queue or backlog is at its limit; see 'ferry status'")
	default:
		err = <-readErr
	}
	if err != nil {
		return fmt.Errorf("%w (%d of %d sent were accepted)", err, max(0, tally.confirmed-tally.returned), tally.sent)
	}
	fmt.Fprintf(command.ErrOrStderr(), "%s confirmed\n", counted(tally.confirmed, "message"))
	return nil
}

func (o *pubOptions) readBodies(ctx context.Context, stdin io.Reader, args []string, bodies chan<- []byte) error {
	send := func(template []byte) {
		for n := 1; n <= o.count && ctx.Err() == nil; n++ {
			body := template
			if o.numbered {
				body = bytes.ReplaceAll(template, []byte("{n}"), []byte(strconv.Itoa(n)))
			}
			select {
			case bodies <- body:
			case <-ctx.Done():
			}
		}
	}
	for _, arg := range args {
		send([]byte(arg))
	}
	if len(args) > 0 {
		return ctx.Err()
	}
	lines := bufio.NewScanner(stdin)
	lines.Buffer(nil, maxLineBytes)
	for ctx.Err() == nil && lines.Scan() {
		send(bytes.Clone(lines.Bytes()))
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a line of standard input reaches %s; publish such messages from an AMQP client", formatBytes(maxLineBytes))
	}
	return errors.Join(lines.Err(), ctx.Err())
}

func reportBlocking(out io.Writer, notices <-chan amqp.Blocking) {
	for notice := range notices {
		if notice.Active {
			fmt.Fprintf(out, "waiting, because the node holds publishers back: %s\n", printable(notice.Reason))
		}
	}
}

// publishTally counts outcomes. A returned message is confirmed as well.
type publishTally struct{ sent, confirmed, refused, returned int }

// publish sends persistent messages until bodies closes or one is not accepted, and awaits every confirm.
func (c *amqpClient) publish(ctx context.Context, exchange, key string, message amqp.Publishing, bodies <-chan []byte) (tally publishTally, err error) {
	if err := c.channel.Confirm(false); err != nil {
		return tally, err
	}
	confirms := c.channel.NotifyPublish(make(chan amqp.Confirmation, confirmWindow))
	returns := c.channel.NotifyReturn(make(chan amqp.Return, confirmWindow))
	message.DeliveryMode = amqp.Persistent
	for {
		next, unconfirmed := bodies, tally.sent-tally.confirmed-tally.refused
		if bodies == nil && unconfirmed == 0 {
			return tally, nil
		}
		if unconfirmed == confirmWindow {
			next = nil
		}
		select {
		case body, more := <-next:
			message.Body = body
			if !more {
				bodies = nil
			} else if err := c.channel.Publish(exchange, key, true, false, message); err == nil {
				tally.sent++
			} else {
				// Count the confirms that did arrive; their channel closes with the connection.
				c.abort()
				for confirm := range confirms {
					tally.count(confirm, returns)
				}
				return tally, c.explain(ctx, err)
			}
		case confirm, open := <-confirms:
			if !open {
				return tally, c.explain(ctx, amqp.ErrClosed)
			}
			if tally.count(confirm, returns); tally.refused+tally.returned > 0 {
				bodies = nil
			}
		}
	}
}

// count relies on a message's return arriving before its confirm.
func (t *publishTally) count(confirm amqp.Confirmation, returns <-chan amqp.Return) {
	if confirm.Ack {
		t.confirmed++
	} else {
		t.refused++
	}
	for len(returns) > 0 {
		<-returns
		t.returned++
	}
}
