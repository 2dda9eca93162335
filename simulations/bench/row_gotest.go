package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// goTest runs a measurement that lives among a package's tests, and returns the parts of each line that matches.
func (s *sitting) goTest(limit time.Duration, line string, arguments ...string) ([][]string, error) {
	ctx, cancel := context.WithTimeout(s.ctx, limit)
	defer cancel()
	command := exec.CommandContext(ctx, "go", append([]string{"test", "-count=1"}, arguments...)...)
	command.Env, command.SysProcAttr = append(command.Environ(), "FERRY_MEASURE=1"), ownGroup()
	command.Cancel = func() error { killGroup(command.Process); return nil }
	output, err := command.CombinedOutput()
	matches := regexp.MustCompile(line).FindAllStringSubmatch(string(output), -1)
	if ctx.Err() != nil {
		err = errors.New("it ran out of time")
	}
	if err != nil {
		return matches, fmt.Errorf("go test %v: %w\n%s", arguments, err, output)
	}
	if len(matches) == 0 {
		return nil, fmt.Errorf("go test %v printed no measurement\n%s", arguments, output)
	}
	return matches, nil
}

// measureScale reads pairs of benchmarks, each at a tenth of the size and then in full.
func measureScale(s *sitting) error {
	// With 500 sites running, a second is a few rounds, and one garbage collection would decide the result.
	const brief, long = 1, 20
	for _, kind := range []struct {
		name, title string
		seconds     int
	}{
		{"queues", "A node with %s queues", brief},
		{"direct-bindings", "A node with %s direct bindings", brief},
		{"topic-bindings", "A node with %s topic bindings", brief},
		{"header-bindings", "A node with %s header bindings", brief},
		{"sites-in", "A hub receiving from %s sites", long},
		{"sites-away", "A hub holding messages for %s absent sites", brief},
		{"sites-out", "A hub sending to %s sites", long},
	} {
		lines, err := s.goTest(3*time.Minute, `BenchmarkScale/[\w-]+/(\d+)\S*\s+\d+\s+([\d.]+) ns/op`,
			"./node", "-run=^$", "-bench=^BenchmarkScale$/^"+kind.name+"$", "-benchtime="+s.short(kind.seconds).String())
		if err == nil && (len(lines) != 2 || lines[0][1]+"0" != lines[1][1]) {
			err = errors.New("the benchmark has not two sizes a factor of ten apart")
		}
		if s.fail(kind.name, err); err == nil {
			before, after := number(lines[0][2])/1000, number(lines[1][2])/1000
			s.judge(fmt.Sprintf(kind.title, grouped(number(lines[1][1]))), "at most twice the cost per message at a tenth", after <= 2*before,
				"%.2f times (%.2f µs against %.2f)", after/before, after, before)
		}
	}
	return measureJobs(s)
}

// measureJobs puts the broker's own pairs of benchmarks on one line.
func measureJobs(s *sitting) error {
	lines, err := s.goTest(3*time.Minute, `BenchmarkScale/([\w-]+)/\d+\S*\s+\d+\s+([\d.]+) ns/op`,
		"./node/internal/broker", "-run=^$", "-bench=^BenchmarkScale$", "-benchtime="+(s.short(1)/2).String())
	if err != nil {
		return err
	}
	var ratios []string
	var worst float64
	for pair := range slices.Chunk(lines, 2) {
		if len(pair) < 2 || pair[0][1] != pair[1][1] {
			return errors.New("a benchmark has not two sizes")
		}
		ratio := number(pair[1][2]) / number(pair[0][2])
		ratios, worst = append(ratios, fmt.Sprintf("%s %.1f", pair[0][1], ratio)), max(worst, ratio)
	}
	s.judge("Jobs of 10,000 to 100,000 items", "at most twice the cost per item at a tenth", worst <= 2, "%s", strings.Join(ratios, ", "))
	return nil
}

// measureMetered takes the costliest of the ways in which a link can be up, or down.
func measureMetered(s *sitting) error {
	lines, err := s.goTest(rowTimeout, `metered fleet=(\d+) link=(up|down)\S* hours=\d+ bytes_per_day=(\d+)`, "./simulations/links", "-v", "-run=^TestMeteredBudget$")
	for _, fleet := range []string{"10", "300"} {
		megabytes := map[string]float64{}
		for _, line := range lines {
			if line[1] == fleet {
				megabytes[line[2]] = max(megabytes[line[2]], number(line[3])/1e6)
			}
		}
		if up, down := megabytes["up"], megabytes["down"]; len(megabytes) == 2 {
			s.judge("Idle metered link in a fleet of "+fleet+", simulated", "1 MB a day", max(up, down) <= 1, "%.2f MB up, %.2f MB down", up, down)
		} else if err == nil {
			err = fmt.Errorf("the fleet of %s was not measured", fleet)
		}
	}
	return err
}

func measureSimulatedHeal(s *sitting) error {
	lines, err := s.goTest(rowTimeout, `heal transport=(\w+) cuts=(\d+) \S+ worst_seconds=([\d.]+)`, "./simulations/links", "-v", "-run=^TestHeal$")
	slices.SortFunc(lines, slices.Compare)
	for _, line := range lines {
		worst := number(line[3])
		s.judge("From the heal of cuts of up to a day, simulated, over "+strings.ToUpper(line[1]), "3 s", worst <= 3, "%.2f s at worst, in %s cuts", worst, line[2])
	}
	return err
}

// number reads digits that a pattern has matched.
func number(digits string) float64 {
	value, _ := strconv.ParseFloat(digits, 64)
	return value
}
