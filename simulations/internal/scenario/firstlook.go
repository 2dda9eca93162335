package scenario

import (
	"fmt"
	"strings"
	"time"
)

// firstLookMessages is roughly how many messages a made-up workload publishes.
const firstLookMessages = 5000

// FirstLook makes up a scenario for a topology: a steady publisher wherever a
// federation or shovel starts, a consumer on each queue that no shovel empties,
// and the given site sets, if any, isolated in the middle of the run.
func FirstLook(path string, readFile ReadFile, isolate []string, length time.Duration) (*Scenario, error) {
	t, judge, err := loadTopology(path, readFile)
	if err != nil {
		return nil, err
	}
	if length < time.Second || length > maxDuration {
		return nil, fmt.Errorf("cannot simulate %v; give a time from a second to a year", length)
	}
	s := newScenario(nameOf(path), t, judge)
	s.Duration = length
	if len(isolate) > 0 {
		sites, err := t.Select(isolate...)
		if err != nil {
			return nil, fmt.Errorf("cannot isolate: %w", err)
		}
		margin := max(time.Minute, length/6)
		s.Duration += 2 * margin
		s.Faults = []Fault{{Window: Window{margin, length}, Kind: Isolate, Subject: strings.Join(isolate, ", "), Sites: sites, Rule: Isolation(sites...)}}
	}
	samples := judge.Samples()
	if len(samples) == 0 {
		return nil, fmt.Errorf("%s has no federation or shovel that brings a plain message to a queue; write a scenario that says what to publish", path)
	}
	always := Window{For: Forever}
	interval := max(time.Second, s.Duration/firstLookMessages*time.Duration(len(samples))).Truncate(time.Second)
	for _, sample := range samples {
		s.Publishers = append(s.Publishers, Publisher{
			Window: always, Site: sample.Site, Vhost: sample.Vhost, Exchange: sample.Exchange, Key: sample.Key,
			Interval: min(interval, s.Duration/4), Burst: 1, SizeBytes: defaultSizeBytes,
		})
	}
	for _, queue := range judge.Queues() {
		if !judge.IsShovelled(queue) {
			s.Consumers = append(s.Consumers, Consumer{Window: always, Queue: queue})
		}
	}
	return s, nil
}
