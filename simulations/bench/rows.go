package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/tunlink"
)

// rowTimeout keeps a row that hangs from costing the others.
const rowTimeout = 6 * time.Minute

// Rows in these groups do not disturb each other.
const mostlyWaiting, virtualTime = "mostly waiting", "virtual time"

// row is a part of the benchmark that can be run alone.
type row struct {
	name    string
	measure func(*sitting) error
	wan     bool   // it needs root
	group   string // rows of one group run side by side
}

// allRows is in the order of the table.
func allRows() []row {
	return []row{
		{name: "loopback", measure: measureLoopback},
		{name: "latency", measure: measureLatency},
		{name: "json-clean", measure: cleanPath().measureJSON, wan: true},
		{name: "json-lossy", measure: lossyPath().measureJSON, wan: true},
		{name: "random-clean", measure: cleanPath().measureRandom, wan: true},
		{name: "random-lossy", measure: lossyPath().measureRandom, wan: true},
		{name: "random-satellite", measure: satellitePath().measureRandom, wan: true, group: mostlyWaiting},
		{name: "lossy-latency", measure: measureLossyLatency, wan: true},
		{name: "distant-consumer", measure: measureDistantConsumer, wan: true},
		{name: "burst", measure: measureBurst, wan: true, group: mostlyWaiting},
		{name: "fairness", measure: measureFairness, wan: true, group: mostlyWaiting},
		{name: "trickle", measure: measureTrickle, wan: true, group: mostlyWaiting},
		{name: "heal", measure: measureHeal, wan: true, group: mostlyWaiting},
		{name: "heal-simulated", measure: measureSimulatedHeal, group: virtualTime},
		{name: "slow-fsync", measure: measureSlowFsync},
		{name: "mqtt", measure: measureMQTT},
		{name: "amqp10", measure: measureAMQP10},
		{name: "cpu", measure: measureCPU},
		{name: "interfaces", measure: measureInterfaces},
		{name: "transform", measure: measureTransform},
		{name: "webhook", measure: measureWebhook},
		{name: "kafka", measure: measureKafka},
		{name: "idle", measure: measureIdle},
		{name: "deep-queue", measure: measureDeepQueue},
		{name: "replicated", measure: measureReplicated},
		{name: "failover", measure: measureFailover},
		{name: "scale", measure: measureScale},
		{name: "stalls", measure: measureStalls},
		{name: "lock", measure: measureLockShare},
		{name: "metered", measure: measureMetered, group: virtualTime},
	}
}

func allPeers() []string { return []string{peerNATS, peerRabbit, peerMosquitto} }

func rowNames() (names []string) {
	for _, r := range allRows() {
		names = append(names, r.name)
	}
	return names
}

func chooseRows(list string) ([]row, error) {
	names := strings.Split(list, ",")
	for _, name := range names {
		if name != "none" && !slices.Contains(rowNames(), name) {
			return nil, fmt.Errorf("there is no row %q", name)
		}
	}
	return slices.DeleteFunc(allRows(), func(r row) bool { return !slices.Contains(names, r.name) }), nil
}

// compare measures the chosen rows, and publishes each as soon as it is done.
func compare(ctx context.Context, arguments []string) error {
	s, err := parseFlags(arguments)
	if err != nil {
		return err
	}
	// Publishing nothing finds a mistake in the documents before any time is spent.
	if err := errors.Join(os.MkdirAll(s.dataDir, 0o755), publish(s.docsDir, nil)); err != nil {
		return err
	}
	measured, began := results{}, time.Now()
	var failures []error
	for _, group := range schedule(s.rows) {
		outcomes := make([]*outcome, len(group))
		var running sync.WaitGroup
		for i, r := range group {
			running.Go(func() { outcomes[i] = measureRow(ctx, s, r) })
		}
		if running.Wait(); ctx.Err() != nil {
			failures = append(failures, errors.New("interrupted"))
			break
		}
		for i, r := range group {
			if measured[r.name] = outcomes[i]; len(outcomes[i].Failures) > 0 {
				failures = append(failures, fmt.Errorf("row %s is incomplete", r.name))
			}
		}
		failures = append(failures, publish(s.docsDir, measured))
	}
	fmt.Print("\n", measured.tables())
	progress("all", "took %v", time.Since(began).Round(time.Second))
	return errors.Join(failures...)
}

// schedule returns the groups of rows that run side by side, less those that this machine cannot run.
// A group takes the place of its last row.
func schedule(rows []row) (groups [][]row) {
	probe, noWAN := tunlink.New(cleanPath().conditions, bbr)
	if noWAN == nil {
		probe.Close()
	}
	for _, r := range rows {
		i := slices.IndexFunc(groups, func(group []row) bool { return group[0].group == r.group })
		switch {
		case r.wan && noWAN != nil:
			progress(r.name, "SKIPPED: WAN rows need Linux, root, iproute2 and BBR (%v)", noWAN)
		case r.group != "" && i >= 0:
			joined := append(groups[i], r)
			groups = append(slices.Delete(groups, i, i+1), joined)
		default:
			groups = append(groups, []row{r})
		}
	}
	return groups
}

func measureRow(ctx context.Context, s settings, r row) *outcome {
	ctx, cancel := context.WithTimeout(ctx, rowTimeout)
	defer cancel()
	began := time.Now()
	at := &sitting{settings: s, ctx: ctx, row: r.name, outcome: outcome{Setting: s.describe(began)}}
	at.fail("the row", r.measure(at))
	progress(r.name, "took %v", time.Since(began).Round(time.Second))
	return &at.outcome
}

func progress(row, format string, arguments ...any) {
	fmt.Fprintf(os.Stderr, "%-16s %s\n", row, fmt.Sprintf(format, arguments...))
}
