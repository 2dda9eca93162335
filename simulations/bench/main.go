// Bench measures Ferry against its targets, beside nats-server and RabbitMQ, and writes the tables and the chart
// of docs/reference/performance.md. It is a program of its own so that NATS never links into ferry. Run it with "make bench".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	peerNATS   = "nats"
	peerRabbit = "rabbitmq"
)

// settings are the command line.
type settings struct {
	ferryProgram, natsProgram, rabbitRoot string
	dataDir, profileDir, docsDir          string
	rows                                  []row
	peers                                 []string
	cases                                 string
	shorten                               int
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	command := compare
	arguments := os.Args[1:]
	if len(arguments) > 0 && arguments[0] == "site" {
		command, arguments = runSite, arguments[1:]
	} else if len(arguments) > 0 && arguments[0] == "wan" {
		command, arguments = runOverWAN, arguments[1:]
	}
	if err := command(ctx, arguments); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags(arguments []string) (s settings, err error) {
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.StringVar(&s.ferryProgram, "ferry", "bin/ferry", "the ferry `program`")
	flags.StringVar(&s.natsProgram, "nats", "nats-server", "the nats-server `program`")
	flags.StringVar(&s.rabbitRoot, "rabbitmq", "bin/tools/rabbitmq", "the `folder` that RabbitMQ is installed in")
	flags.StringVar(&s.dataDir, "dir", "bin", "`folder` for the brokers' data; on a RAM disk fsync means nothing")
	flags.StringVar(&s.profileDir, "profile", "", "write CPU profiles of the Ferry sites to this `folder`")
	flags.StringVar(&s.docsDir, "docs", "", "`folder` of the manual to update (default docs, unless the method is changed by -peers, -cases, -shorten or -profile)")
	flags.IntVar(&s.shorten, "shorten", 1, "divide every duration and count by `N`, to try a row out")
	flags.StringVar(&s.cases, "cases", "", "in the rows loopback, cpu and interfaces, measure only the cases whose title has this `text`")
	dry := flags.Bool("dry", false, "only print the results")
	flags.Func("only", "measure only these `rows`, or none: "+strings.Join(rowNames(), ","), func(list string) (err error) {
		s.rows, err = chooseRows(list)
		return err
	})
	flags.Func("peers", "`brokers` to compare with, or none (default all that a row has)", func(list string) error {
		s.peers = strings.Split(list, ",")
		if i := slices.IndexFunc(s.peers, func(peer string) bool { return peer != "none" && !slices.Contains(allPeers(), peer) }); i >= 0 {
			return fmt.Errorf("%q is not one of %s", s.peers[i], strings.Join(allPeers(), ", "))
		}
		return nil
	})
	s.rows = allRows()
	_ = flags.Parse(arguments) // it exits on an error
	switch {
	case flags.NArg() > 0 || s.shorten < 1 || s.shorten > 100:
		return s, errors.New("bench takes only flags, and -shorten is from 1 to 100")
	case *dry:
		s.docsDir = ""
	case s.docsDir == "" && s.peers == nil && s.cases == "" && s.shorten == 1 && s.profileDir == "":
		s.docsDir = "docs"
	}
	if s.peers == nil {
		s.peers = allPeers()
	}
	for _, path := range []*string{&s.rabbitRoot, &s.dataDir} {
		if *path, err = filepath.Abs(*path); err != nil {
			return s, err
		}
	}
	return s, nil
}

// chosen applies -cases.
func (s settings) chosen(title string) bool { return strings.Contains(title, s.cases) }

// short applies -shorten to a number of seconds.
func (s settings) short(seconds int) time.Duration {
	return time.Duration(seconds) * time.Second / time.Duration(s.shorten)
}
