package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
)

// goTest runs a measurement that lives among a package's tests, and returns the parts of each line that matches.
func (s *sitting) goTest(variables []string, line string, arguments ...string) ([][]string, error) {
	command := exec.CommandContext(s.ctx, "go", append([]string{"test", "-count=1"}, arguments...)...)
	command.Env, command.SysProcAttr = append(command.Environ(), variables...), ownGroup()
	command.Cancel = func() error { killGroup(command.Process); return nil }
	output, err := command.CombinedOutput()
	matches := regexp.MustCompile(line).FindAllStringSubmatch(string(output), -1)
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
	lines, err := s.goTest(nil, `BenchmarkScale/([\w-]+)/(\d+)\S*\s+\d+\s+([\d.]+) ns/op`,
		"./node", "-run=^$", "-bench=^BenchmarkScale$", "-benchtime="+s.short(2).String())
	titles := map[string]string{
		"sites-in": "A hub receiving from %s sites", "sites-out": "A hub sending to %s sites", "queues": "A node with %s queues",
		"direct-bindings": "%s direct bindings", "topic-bindings": "%s topic bindings", "header-bindings": "%s header bindings",
	}
	for i := 1; i < len(lines); i++ {
		small, large := lines[i-1], lines[i]
		if title := titles[large[1]]; title != "" && small[1] == large[1] && small[2]+"0" == large[2] {
			delete(titles, large[1])
			before, after := number(small[3])/1000, number(large[3])/1000
			s.judge(fmt.Sprintf(title, grouped(number(large[2]))), "cost per message at most twice that at a tenth", after <= 2*before,
				"%.2f times (%.2f µs against %.2f)", after/before, after, before)
		}
	}
	if err == nil && len(titles) > 0 {
		err = fmt.Errorf("%d pairs of benchmarks are missing", len(titles))
	}
	return err
}

// number reads digits that a pattern has matched.
func number(digits string) float64 {
	value, _ := strconv.ParseFloat(digits, 64)
	return value
}
