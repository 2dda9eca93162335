package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/simulations"
)

type benchOptions struct {
	simulations.Bench
	node, consumeNode, body string
	asJSON                  bool
}

func newBenchCommand() *cobra.Command {
	var o benchOptions
	command := &cobra.Command{
		Use:   "bench",
		Short: "Measure the rate and latency of any AMQP broker",
		Long: `Publish persistent messages with confirms to any AMQP 0-9-1 broker, consume them
with acknowledgements, and print the rate and the latency. The exit status is 1
unless each message arrives once, intact and in order. Order is checked for each
pair of publisher and consumer.

Without --queue it uses a temporary durable queue. Every other queue that is bound
to --exchange gets the messages too. If it meets a message that no benchmark
published, it stops and leaves that message queued.

Use --rate to measure latency. Without it, latency is mostly time spent in a
backlog. Put a user and password in the URL, and name a private certificate
authority with SSL_CERT_FILE.

With --json it prints passed; the counts confirmed, received, lost, duplicated,
reordered, damaged and stale (left by an earlier run); and seconds,
messages_per_second, bytes_per_second, latency_p50_ms and latency_p99_ms.`,
		Example: `  ferry bench
  ferry bench --rate 1000 --duration 30s --json
  ferry bench --node amqp://127.0.0.1:5672 --consume-node amqp://127.0.0.1:5673 --exchange events`,
		Args: takes(),
		RunE: func(command *cobra.Command, _ []string) error {
			if err := o.check(command); err != nil {
				return usage.Errorf("%w", err)
			}
			return o.run(command)
		},
	}
	flags := command.Flags()
	flags.StringVar(&o.node, "node", "", "where to publish: a node's HTTP `URL`, or any broker's amqp:// URL"+nodeDefaults)
	flags.StringVar(&o.consumeNode, "consume-node", "", "the `URL` at which to consume (default: the same)")
	flags.StringVar(&o.Exchange, "exchange", "", "publish to the exchange of this `NAME` (default: straight to the queue)")
	flags.StringVar(&o.Key, "key", "bench", "routing `KEY` for --exchange")
	flags.StringVar(&o.Queue, "queue", "", "consume from the existing queue of this `NAME` (default: a temporary one)")
	flags.IntVar(&o.SizeBytes, "size", 1024, "`BYTES` in each body, from 64 to 1048576")
	flags.StringVar(&o.body, "body", "json", "`KIND` of body: json, which is varied telemetry, or random")
	flags.Float64Var(&o.PerSecond, "rate", 0, "publish `N` messages a second in all (default: as many as arrive)")
	flags.Int64Var(&o.Count, "count", 0, "measure `N` messages, in place of --duration")
	flags.DurationVar(&o.Duration, "duration", 10*time.Second, "how long to measure")
	flags.DurationVar(&o.WarmUp, "warm-up", 2*time.Second, "how long to run before measuring; with --count the default is 0")
	flags.IntVar(&o.Window, "window", 4096, "at most `N` messages unconfirmed at each publisher, and unacknowledged at each consumer")
	flags.IntVar(&o.Publishers, "publishers", 1, "`N` publishers, each with a connection")
	flags.IntVar(&o.Consumers, "consumers", 1, "`N` consumers, each with a connection")
	flags.DurationVar(&o.Timeout, "timeout", 30*time.Second, "when nothing arrives for this long, what is missing counts as lost")
	jsonFlag(command, &o.asJSON)
	return command
}

func (o *benchOptions) check(command *cobra.Command) error {
	given := command.Flags().Changed
	switch {
	case o.body != "json" && o.body != "random":
		return fmt.Errorf("--body is json or random, not %q", o.body)
	case given("count") && given("duration"):
		return errors.New("give either --count or --duration")
	case given("key") && o.Exchange == "":
		return errors.New("--key goes with --exchange")
	case o.consumeNode != "" && o.Exchange == "" && o.Queue == "":
		return errors.New("--consume-node needs the --exchange or --queue that leads there")
	case given("count"):
		if o.Duration = 0; !given("warm-up") {
			o.WarmUp = 0
		}
	}
	o.Random = o.body == "random"
	return o.Check()
}

func (o *benchOptions) run(command *cobra.Command) (err error) {
	ctx, stop := untilSignal(command)
	defer stop()
	if o.PublishURL, err = amqpclient.URL(ctx, apiclient.NodeURL(o.node)); err != nil {
		return err
	}
	if o.ConsumeURL = o.PublishURL; o.consumeNode != "" {
		if o.ConsumeURL, err = amqpclient.URL(ctx, apiclient.NodeURL(o.consumeNode)); err != nil {
			return err
		}
	}
	result, err := o.Run(ctx)
	switch {
	case ctx.Err() != nil:
		return errors.New("interrupted")
	case err != nil:
		return err
	case o.asJSON:
		err = output.JSON(command.OutOrStdout(), result)
	default:
		_, err = fmt.Fprint(command.OutOrStdout(), result)
	}
	if err == nil && !result.Passed() {
		return errReported
	}
	return err
}
