package main

import (
	"context"
	"errors"
	"flag"
	"os"
	"os/exec"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/tunlink"
)

// runOverWAN runs a command beside an emulated path, and tells it where the two ends are.
func runOverWAN(ctx context.Context, arguments []string) error {
	flags := flag.NewFlagSet("wan", flag.ExitOnError)
	roundTrip := flags.Duration("rtt", 150*time.Millisecond, "round-trip `time`")
	megabits := flags.Float64("mbit", 50, "`rate` in each direction, in Mbit/s")
	loss := flags.Float64("loss", 0, "`percent` of packets lost in each direction")
	queue := flags.Duration("queue", 0, "longest `wait` at the bottleneck (default: one round trip)")
	congestionControl := flags.String("tcp", "cubic", "TCP's congestion `control`")
	_ = flags.Parse(arguments) // it exits on an error
	if flags.NArg() == 0 {
		return errors.New("wan needs a command, such as bash, in which 'nsenter --net=$EDGE_NET' and 'nsenter --net=$HUB_NET' reach the two ends")
	}
	if *queue == 0 {
		*queue = *roundTrip
	}
	link, err := tunlink.New(tunlink.Conditions{RoundTrip: *roundTrip, BitsPerSecond: *megabits * 1e6, Queue: *queue, Loss: *loss / 100}, *congestionControl)
	if err != nil {
		return err
	}
	defer link.Close()
	command := exec.CommandContext(ctx, flags.Arg(0), flags.Args()[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.Env = append(os.Environ(), "EDGE_NET="+link.Edge.Path(), "HUB_NET="+link.Hub.Path(), "EDGE_IP="+tunlink.EdgeIP, "HUB_IP="+tunlink.HubIP)
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	return command.Run()
}
