// Bench measures an edge publisher feeding a hub consumer on loopback, through
// two Ferry processes and through two nats-server processes, in alternating
// rounds. It is a program of its own so that NATS never links into ferry.
// Run it with "make bench".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// settings are the command line.
type settings struct {
	ferryProgram, natsProgram string
	dataDir, profileDir       string
	messages, rounds, window  int
	sizesBytes                []int
	natsAsync                 bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var err error
	if len(os.Args) == 4 && os.Args[1] == profiledSiteArgument {
		err = runProfiledSite(ctx, os.Args[2], os.Args[3])
	} else if len(os.Args) > 1 && os.Args[1] == "wan" {
		err = runOverWAN(ctx, os.Args[2:])
	} else {
		err = compare(ctx, parseFlags())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() settings {
	s := settings{sizesBytes: []int{256, 1024}}
	flag.StringVar(&s.ferryProgram, "ferry", "bin/ferry", "the ferry `program`")
	flag.StringVar(&s.natsProgram, "nats", "", "the nats-server `program`; without one, only Ferry is measured")
	flag.StringVar(&s.dataDir, "dir", "bin", "`folder` for the brokers' data; on a RAM disk fsync means nothing")
	flag.StringVar(&s.profileDir, "profile", "", "write CPU profiles of the Ferry sites to this `folder`")
	flag.IntVar(&s.messages, "messages", 300_000, "messages in each run")
	flag.IntVar(&s.rounds, "rounds", 5, "runs of each broker at each size")
	flag.IntVar(&s.window, "window", 4096, "most messages unconfirmed at the publisher, and unacknowledged at the consumer")
	flag.BoolVar(&s.natsAsync, "nats-async", false, "let NATS acknowledge before it has even written to the operating system")
	flag.Func("sizes", "body sizes in `bytes` (default 256,1024)", func(list string) error {
		s.sizesBytes = nil
		for word := range strings.SplitSeq(list, ",") {
			size, err := strconv.Atoi(word)
			if err != nil || size < minBodyBytes || size > maxBodyBytes {
				return fmt.Errorf("each size is a number from %d to %d", minBodyBytes, maxBodyBytes)
			}
			s.sizesBytes = append(s.sizesBytes, size)
		}
		return nil
	})
	flag.Parse()
	if s.messages < 1 || s.rounds < 1 || s.window < 1 || s.window > 65535 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "bench takes only flags; -messages and -rounds are at least 1, and -window is from 1 to 65535")
		os.Exit(2)
	}
	return s
}

// ackEvery is how many messages one acknowledgement covers, for both brokers.
func (s settings) ackEvery() int { return max(1, s.window/8) }

func compare(ctx context.Context, s settings) error {
	contenders := []contender{{"Ferry", startFerry}}
	if s.natsProgram != "" {
		contenders = append(contenders, contender{"NATS", startNATS})
	}
	var table []series
	for _, sizeBytes := range s.sizesBytes {
		rows := make([]series, len(contenders))
		for round := range s.rounds {
			for turn := range contenders {
				// Who goes first alternates, so neither always inherits the other's dirty pages.
				i := (round + turn) % len(contenders)
				name := contenders[i].name
				result, err := measure(ctx, contenders[i], run{settings: s, sizeBytes: sizeBytes, round: round + 1})
				if err != nil {
					return fmt.Errorf("%s at %d B: %w", name, sizeBytes, errors.Join(ctx.Err(), err))
				}
				fmt.Fprintf(os.Stderr, "round %d/%d  %5d B  %-5s %8.0f msg/s\n", round+1, s.rounds, sizeBytes, name, result.perSecond)
				rows[i] = series{name, sizeBytes, append(rows[i].results, result)}
			}
		}
		table = slices.Concat(table, rows)
	}
	return printTable(os.Stdout, s, table)
}
