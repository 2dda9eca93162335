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

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
)

const maxLineBytes = 16 << 20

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
				return usage.Errorf("--count must be at least 1")
			}
			if len(o.contentType) > amqpclient.MaxNameBytes {
				return usage.Errorf("--content-type must be at most %d bytes", amqpclient.MaxNameBytes)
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
	defer client.Close()
	defer context.AfterFunc(ctx, client.Abort)() // a publish that the node holds back does not watch ctx
	go reportBlocking(command.ErrOrStderr(), client.Connection.NotifyBlocked(make(chan amqp.Blocking, 1)))

	if o.queue != "" {
		o.key = o.queue
	}
	bodies, readErr := make(chan []byte), make(chan error, 1)
	go func() {
		defer close(bodies)
		readErr <- o.readBodies(ctx, command.InOrStdin(), args, bodies)
	}()
	tally, err := client.Publish(ctx, o.exchange, o.key, amqp.Publishing{Headers: amqp.Table(o.headers), ContentType: o.contentType}, bodies)
	switch {
	case err != nil:
	case tally.Returned > 0 && o.queue != "":
		err = fmt.Errorf("unroutable: this site has no queue %q; declare it in the topology or from a client", o.queue)
	case tally.Returned > 0:
		err = fmt.Errorf("unroutable: no queue or federation takes key %q from exchange %q; 'ferry explain' says why", o.key, o.exchange)
	case tally.Refused > 0:
		err = errors.New("refused: a queue or backlog is at its limit; see 'ferry status'")
	default:
		err = <-readErr
	}
	if err != nil {
		return fmt.Errorf("%w (%d of %d sent were accepted)", err, max(0, tally.Confirmed-tally.Returned), tally.Sent)
	}
	fmt.Fprintf(command.ErrOrStderr(), "%s confirmed\n", output.Count(tally.Confirmed, "message"))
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
		return fmt.Errorf("a line of standard input reaches %s; publish such messages from an AMQP client", output.Bytes(maxLineBytes))
	}
	return errors.Join(lines.Err(), ctx.Err())
}

func reportBlocking(out io.Writer, notices <-chan amqp.Blocking) {
	for notice := range notices {
		if notice.Active {
			fmt.Fprintf(out, "waiting, because the node is blocking publishers: %s\n", output.Escape(notice.Reason))
		}
	}
}
