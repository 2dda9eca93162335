package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"text/tabwriter"
)

// series is every round of one broker at one size.
type series struct {
	broker    string
	sizeBytes int
	results   []result
}

func (s series) sorted(value func(result) float64) (values []float64) {
	for _, r := range s.results {
		values = append(values, value(r))
	}
	slices.Sort(values)
	return values
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// printTable expects Ferry's row first at each size.
func printTable(out io.Writer, s settings, table []series) error {
	fmt.Fprintf(out, "\nEdge publisher to hub consumer on loopback (%s/%s, %d cores shared by brokers and client).\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	fmt.Fprintf(out, "Medians of %d runs of %d messages, window %d. Every message arrived once and in order.\n", s.rounds, s.messages, s.window)
	fmt.Fprint(out, "Ferry confirms after fsync; NATS acknowledges without it.\n\n")
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(w, "body\tbroker\tmsg/s\tslowest\tfastest\tbrokers' CPU µs/msg\tFerry/NATS\t")
	var ferryRate float64
	for _, row := range table {
		rates := row.sorted(func(r result) float64 { return r.perSecond })
		cpu := row.sorted(func(r result) float64 { return r.cpuPerMessage.Seconds() * 1e6 })
		ratio := ""
		if row.broker == "Ferry" {
			ferryRate = median(rates)
		} else {
			ratio = fmt.Sprintf("%.2f", ferryRate/median(rates))
		}
		fmt.Fprintf(w, "%d B\t%s\t%.0f\t%.0f\t%.0f\t%.1f\t%s\t\n", row.sizeBytes, row.broker, median(rates), rates[0], rates[len(rates)-1], median(cpu), ratio)
	}
	return w.Flush()
}
