// Package demo runs "ferry demo": three real nodes in this process, ordinary AMQP clients, and a
// WAN that is cut and healed. It uses only loopback ports and a temporary folder, and every figure
// that it prints comes from a client or from a node's status.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
)

const (
	linkTimeout  = 5 * time.Second
	steadyTime   = 2 * time.Second
	outageTime   = 4 * time.Second
	drainTimeout = 15 * time.Second
	rowInterval  = 500 * time.Millisecond
)

// demo prints each step as it happens.
type demo struct {
	out     io.Writer
	network *Network
	traffic *salesTraffic
	started time.Time
}

// Run plays the demo. With keep, the sites then stay up until ctx ends.
func Run(ctx context.Context, out io.Writer, keep bool) (err error) {
	network, err := StartNetwork()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, network.Close()) }()
	traffic, err := startSales(network)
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
	background, err := StartBackground(network)
	if err != nil {
		return err
	}
	defer background.Close()
	d.printURLs()
	network.moveShip(ctx)
	return nil
}

func (d *demo) play(ctx context.Context) error {
	fmt.Fprintln(d.out, "Three sites on this machine. A shop and a ship publish sales, and hq consumes them.")
	fmt.Fprintf(d.out, "\n%6s  %-4s %9s %9s %8s\n", "time", "WAN", "confirmed", "arrived", "backlog")
	if err := d.watch(ctx, steadyTime, nil); err != nil {
		return err
	}
	if err := d.watch(ctx, linkTimeout, d.traffic.flowing); err != nil {
		return err
	}
	fmt.Fprintln(d.out, "Cutting the WAN. Publishers still get confirms: their own site has each message on disk.")
	d.network.Cut.Store(true)
	if err := d.watch(ctx, outageTime, nil); err != nil {
		return err
	}
	fmt.Fprintln(d.out, "Healing the WAN, and ending the sales. The backlog drains by itself.")
	d.network.Cut.Store(false)
	d.traffic.stop()
	d.traffic.publishers.Wait()
	err := d.watch(ctx, drainTimeout, func() bool { return d.network.backlog() == 0 && d.traffic.caughtUp() })
	if err != nil {
		return err
	}
	return d.traffic.finish(ctx)
}

// watch prints rows for a while, or until done, if there is such a condition.
func (d *demo) watch(ctx context.Context, most time.Duration, done func() bool) error {
	const messagesPerBlock = 50
	rows := time.NewTicker(rowInterval)
	defer rows.Stop()
	for finished := done != nil && done(); most > 0 && !finished; most -= rowInterval {
		select {
		case <-rows.C:
		case <-ctx.Done():
			return errors.New("interrupted")
		}
		finished = done != nil && done()
		wan := "up"
		if d.network.Cut.Load() {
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
	rows := output.NewTable("SITE", "AMQP", "MQTT", "CONSOLE")
	urls := map[string]string{}
	for _, name := range siteNames {
		status := d.network.Sites[name].Status()
		urls[name] = output.ListenerURL("http", status.Listeners.HTTP)
		rows.Add(name, output.ListenerURL("amqp", status.Listeners.AMQP), output.ListenerURL("mqtt", status.Listeners.MQTT), urls[name])
	}
	rows.Print(d.out, "\n")
	fmt.Fprintf(d.out, `
Open %[2]s in a browser. Prices and stock counts are flowing, and the ship
goes out of range for %[3]v after every %[4]v.

From another terminal:
  ferry status --node %[1]s
  ferry pub --node %[1]s --exchange sales --key sale.shop hello
  ferry sub --node %[2]s --queue ledger

The sites keep running. Ctrl-C stops them and removes their data.
`, urls["shop"], urls["hq"], shipAway, shipInRange)
}
