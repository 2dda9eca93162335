package scenario

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// WithLoad returns a copy in which each site that publishes sends perSecond messages a second, shared evenly
// among its publishers, and each message has sizeBytes. A zero leaves that as it is.
func (s *Scenario) WithLoad(perSecond float64, sizeBytes int64) (*Scenario, error) {
	if perSecond != 0 && (perSecond < 1/(24*time.Hour).Seconds() || perSecond > 1e6) {
		return nil, fmt.Errorf("cannot publish %g messages a second; give a rate from one a day to a million a second", perSecond)
	}
	if sizeBytes < 0 || sizeBytes > maxSizeBytes {
		return nil, fmt.Errorf("cannot publish messages of %d bytes; give a size of at most 64MiB", sizeBytes)
	}
	loaded, sharing := *s, map[string]float64{}
	loaded.Publishers = slices.Clone(s.Publishers)
	if perSecond > 0 {
		loaded.Publishers = s.evenPublishers()
	}
	for _, p := range loaded.Publishers {
		sharing[p.Site]++
	}
	for i := range loaded.Publishers {
		p := &loaded.Publishers[i]
		if perSecond > 0 {
			p.Interval, p.Burst, p.Count = time.Duration(sharing[p.Site]/perSecond*float64(time.Second)), 1, 0
		}
		if sizeBytes > 0 {
			p.SizeBytes = int(sizeBytes)
		}
	}
	return &loaded, nil
}

// evenPublishers turns a made-up workload, which tries each rule once, into a load. Every site that publishes to an exchange
// sends every kind of message that any site does, and messages that stay at their site are left out if there are others.
func (s *Scenario) evenPublishers() []Publisher {
	type variant struct{ site, vhost, exchange, message string }
	var kinds, even []Publisher
	seen := map[variant]bool{}
	isNew := func(p Publisher) bool {
		v := variant{p.Site, p.Vhost, p.Exchange, fmt.Sprintf("%q %#v", p.Key, p.Headers)}
		known := seen[v]
		seen[v] = true
		return !known
	}
	for _, p := range s.Publishers {
		if p.Site, p.Key = "", ReplaceSite(p.Key, p.Site, "{site}"); p.Exchange != "" && isNew(p) {
			kinds = append(kinds, p)
		}
	}
	for _, own := range s.Publishers {
		candidates := []Publisher{own}
		for _, p := range kinds {
			if p.Vhost == own.Vhost && p.Exchange == own.Exchange {
				p.Site, p.Key = own.Site, strings.ReplaceAll(p.Key, "{site}", own.Site)
				candidates = append(candidates, p)
			}
		}
		for _, p := range candidates {
			if isNew(p) && s.travels(p) {
				even = append(even, p)
			}
		}
	}
	if even == nil {
		return slices.Clone(s.Publishers)
	}
	return even
}

func (s *Scenario) travels(p Publisher) bool {
	return slices.ContainsFunc(p.Examples(), func(publish oracle.Publish) bool {
		expected, err := s.Oracle.Expect(publish)
		return err == nil && len(expected.Crossings) > 0
	})
}

// ReplaceSite replaces a site's name wherever it stands in the text as a whole word.
func ReplaceSite(text, site, with string) string {
	return regexp.MustCompile(`\b`+regexp.QuoteMeta(site)+`\b`).ReplaceAllLiteralString(text, with)
}

// Examples returns messages that between them have every header value of the publisher.
func (p Publisher) Examples() []oracle.Publish {
	count := 1
	for _, header := range p.Headers {
		count = max(count, len(header.Values))
	}
	publishes := make([]oracle.Publish, count)
	for i := range publishes {
		fields := map[string]any{}
		for _, header := range p.Headers {
			fields[header.Name] = header.Values[i%len(header.Values)]
		}
		publishes[i] = oracle.Publish{Site: p.Site, Vhost: p.Vhost, Exchange: p.Exchange, Key: strings.ReplaceAll(p.Key, "{n}", "0"), Fields: fields}
	}
	return publishes
}

// PerSecond returns a publisher's average rate. One that has only a count is spread over its part of the run.
func (p Publisher) PerSecond(duration time.Duration) float64 {
	if p.Interval > 0 {
		return float64(p.Burst) / p.Interval.Seconds()
	}
	return float64(p.Count) / max(time.Second, min(p.For, duration-p.Start)).Seconds()
}

// CheckVolume returns an error if the publishers without a count send more than a run can remember.
func (s *Scenario) CheckVolume() error {
	messages := 0.0
	for _, p := range s.Publishers {
		if p.Count == 0 {
			messages += p.PerSecond(s.Duration) * min(p.For, s.Duration-p.Start).Seconds()
		}
	}
	if messages > maxMessages {
		return fmt.Errorf("the run would publish %.0f messages, and %d is the most", messages, maxMessages)
	}
	return nil
}
