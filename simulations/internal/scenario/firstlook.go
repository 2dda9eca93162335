package scenario

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/topology"
)

// firstLookMessages is roughly how many messages a made-up workload publishes.
const firstLookMessages = 5000

// FirstLook makes up a scenario for a topology: a steady publisher for each of the
// oracle's samples, a consumer on each queue that no shovel empties,
// and the given site sets, if any, isolated in the middle of the run.
func FirstLook(path string, readFile ReadFile, isolate []string, length time.Duration) (*Scenario, error) {
	t, judge, err := loadTopology(path, readFile)
	if err != nil {
		return nil, err
	}
	copied := newRehearsal(t)
	copied.standInForClients(judge)
	if t, judge, err = copied.finish(path); err != nil {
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
		return nil, fmt.Errorf("a run would test nothing, because %s has no queue that a client's message can reach; declare one", path)
	}
	sizeBytes := acceptedSize(t)
	var fields []Header
	for _, name := range judge.FieldsRead() {
		fields = append(fields, Header{name, []any{20.0, 20.1, 20.2, 20.3, 21.0}}) // a reading that mostly drifts
	}
	always := Window{For: Forever}
	interval := max(time.Second, s.Duration/firstLookMessages*time.Duration(len(samples))).Truncate(time.Second)
	for _, sample := range samples {
		s.Publishers = append(s.Publishers, Publisher{
			Window: always, Site: sample.Site, Vhost: sample.Vhost, Exchange: sample.Exchange, Key: sample.Key,
			Interval: min(interval, s.Duration/4), Burst: 1, SizeBytes: sizeBytes,
			Headers: fixedHeaders(sample.Fields), Priorities: judge.Priorities(sample), Fields: fields,
		})
	}
	for _, queue := range judge.Queues() {
		if !judge.IsShovelled(queue) {
			s.Consumers = append(s.Consumers, Consumer{Window: always, Queue: queue})
		}
	}
	return s, nil
}

func fixedHeaders(fields map[string]any) (headers []Header) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		headers = append(headers, Header{name, []any{fields[name]}})
	}
	return headers
}

// acceptedSize is the usual size of a body, or less if a limit would refuse that.
func acceptedSize(t *topology.Topology) int {
	size := defaultSizeBytes
	for _, site := range siteNames(t) {
		for _, limit := range t.Limits(site) {
			if limit.Name == "message_size" {
				size = min(size, int(limit.Value))
			}
		}
		for _, queue := range t.SiteConfig(site).Queues {
			if queue.MaxBytes != nil && *queue.MaxBytes > 0 {
				size = int(min(int64(size), *queue.MaxBytes))
			}
		}
	}
	return size
}
