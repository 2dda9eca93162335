package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	demoLinkTimeout  = 5 * time.Second
	demoSteadyTime   = 2 * time.Second
	demoOutageTime   = 4 * time.Second
	demoDrainTimeout = 15 * time.Second
	demoRowInterval  = 500 * time.Millisecond
)

func newDemoCommand() *cobra.Command {
	var keep bool
	command := &cobra.Command{
		Use:   "demo",
		Short: "Run three sites here, cut the WAN, heal it, and count what arrives",
		Long: `Run three sites in one process, on free loopback ports and in a temporary folder.
AMQP clients publish at two sites and consume at the third, while every packet
between the sites is dropped for 4 s. The exit status is 1 unless each confirmed
message arrives once and in order.

With --keep the sites then run until Ctrl-C, so that you can try their consoles.
They have steady traffic, some dead letters, and a ship that goes out of range now
and then.`,
		Example: `  ferry demo
  ferry demo --keep`,
		Args: takes(),
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := untilSignal(command)
			defer stop()
			return runDemo(ctx, command.OutOrStdout(), keep)
		},
	}
	command.Flags().BoolVar(&keep, "keep", false, "afterwards leave the sites running, until Ctrl-C, with traffic, and print their consoles' URLs")
	return command
}

// demo tells the story as it happens. Every figure comes from a client or from a node's status.
type demo struct {
	out     io.Writer
	network *demoNetwork
	traffic *demoTraffic
	started time.Time
}

func runDemo(ctx context.Context, out io.Writer, keep bool) (err error) {
	network, err := startDemoNetwork()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, network.close()) }()
	traffic, err := startDemoTraffic(network)
	if err != nil {
		return err
	}
	d := demo{out, network, traffic, time.Now()}
	err = d.play(ctx)
	traffic.close()
	if err != nil {
		return err
	}
	if err := traffic.verdict(out); err != nil || !keep {
		return err
	}
	life, err := startDemoLife(network)
	if err != nil {
		return err
	}
	defer life.close()
	d.printURLs()
	network.sail(ctx)
	return nil
}

func (d *demo) play(ctx context.Context) error {
	fmt.Fprintln(d.out, "Three sites on this machine. A shop and a ship publish sales, and hq consumes them.")
	fmt.Fprintf(d.out, "\n%6s  %-4s %9s %9s %8s\n", "time", "WAN", "confirmed", "arrived", "backlog")
	if err := d.watch(ctx, demoSteadyTime, nil); err != nil {
		return err
	}
	if err := d.watch(ctx, demoLinkTimeout, d.traffic.flowing); err != nil {
		return err
	}
	fmt.Fprintln(d.out, "Cutting the WAN. Publishers still get confirms: their own site has each message on disk.")
	d.network.cut.Store(true)
	if err := d.watch(ctx, demoOutageTime, nil); err != nil {
		return err
	}
	fmt.Fprintln(d.out, "Healing the WAN, and ending the sales. The backlog drains by itself.")
	d.network.cut.Store(false)
	d.traffic.stop()
	d.traffic.publishers.Wait()
	err := d.watch(ctx, demoDrainTimeout, func() bool { return d.network.backlog() == 0 && d.traffic.caughtUp() })
	if err != nil {
		return err
	}
	return d.traffic.finish(ctx)
}

// watch prints rows for a while, or until done, if there is such a condition.
func (d *demo) watch(ctx context.Context, most time.Duration, done func() bool) error {
	const messagesPerBlock = 50
	rows := time.NewTicker(demoRowInterval)
	defer rows.Stop()
	for finished := done != nil && done(); most > 0 && !finished; most -= demoRowInterval {
		select {
		case <-rows.C:
		case <-ctx.Done():
			return errors.New("interrupted")
		}
		finished = done != nil && done()
		wan := "up"
		if d.network.cut.Load() {
			wan = "CUT"
		}
		backlog := d.network.backlog()
		confirmed, arrived := d.traffic.progress()
		row := fmt.Sprintf("%5.1fs  %-4s %9d %9d %8d  %s", time.Since(d.started).Seconds(), wan, confirmed, arrived, backlog,
			strings.Repeat("#", min(40, int(backlog/messagesPerBlock))))
		fmt.Fprintln(d.out, strings.TrimRight(row, " "))
	}
	return nil
}

func (d *demo) printURLs() {
	rows := newTable("SITE", "AMQP", "MQTT", "CONSOLE")
	urls := map[string]string{}
	for _, name := range demoSites {
		status := d.network.sites[name].Status()
		urls[name] = listenerURL("http", status.Listeners.HTTP)
		rows.add(name, listenerURL("amqp", status.Listeners.AMQP), listenerURL("mqtt", status.Listeners.MQTT), urls[name])
	}
	rows.print(d.out, "\n")
	fmt.Fprintf(d.out, `
Open %[2]s in a browser. Prices and stock counts are flowing, and the ship
goes out of range for %[3]v after every %[4]v.

From another terminal:
  ferry status --node %[1]s
  ferry pub --node %[1]s --exchange sales --key sale.shop hello
  ferry sub --node %[2]s --queue ledger

The sites keep running. Ctrl-C stops them and removes their data.
`, urls["shop"], urls["hq"], demoShipAway, demoShipInRange)
}
