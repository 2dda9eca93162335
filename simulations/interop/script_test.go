//go:build interop

package interop

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// step is one line of a script:
//
//	[repeat] CONNECTION[.CHANNEL] METHOD [BIT | NAME=VALUE]... [=> TEXT [| FERRY'S TEXT]]
//
// A connection or channel is opened when a step needs it. Names are the fields in methods_test.go, a message's
// properties and body; any other is an argument or header, whose value is JSON or else text. "tag=@N" is the channel's
// Nth unsettled delivery, and "@reply" is the reply-to last delivered.
//
// Both brokers must show the same after each step. With TEXT, they must also come to show that; "repeat" plays the step
// until they do. With two texts, RabbitMQ must show only the first and Ferry only the second.
type step struct {
	line                  string
	repeat                bool
	connection            int
	channel               uint16
	method                string
	values                words
	rabbitText, ferryText string
}

func parseScript(t *testing.T, text string) (script []step) {
	t.Helper()
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		s := step{line: line, channel: 1, values: words{}}
		action, texts, _ := strings.Cut(line, " => ")
		action, s.repeat = strings.CutPrefix(action, "repeat ")
		var differs bool
		if s.rabbitText, s.ferryText, differs = strings.Cut(texts, " | "); !differs || *control {
			s.ferryText = s.rabbitText
		}
		parts := strings.Fields(action)
		found, _ := fmt.Sscanf(parts[0], "%d.%d", &s.connection, &s.channel)
		if found == 0 || len(parts) < 2 || methods[parts[1]].class == 0 {
			t.Fatalf("a step starts with a connection's number and a method, unlike %q", line)
		}
		s.method = parts[1]
		for _, part := range parts[2:] {
			name, value, _ := strings.Cut(part, "=")
			s.values[name] = value
		}
		script = append(script, s)
	}
	return script
}

func (s step) accepts(rabbit, ferry string) bool {
	if s.rabbitText == s.ferryText {
		return rabbit == ferry && strings.Contains(rabbit, s.rabbitText)
	}
	return strings.Contains(rabbit, s.rabbitText) && strings.Contains(ferry, s.ferryText) &&
		!strings.Contains(rabbit, s.ferryText) && !strings.Contains(ferry, s.rabbitText)
}

// mismatch is a script whose last step went wrong.
type mismatch struct {
	script        []step
	rabbit, ferry string
}

func (m *mismatch) String() string {
	var lines []string
	for _, s := range m.script {
		lines = append(lines, s.line)
	}
	indent := strings.NewReplacer("\n", "\n    ").Replace
	return indent("script:\n"+strings.Join(lines, "\n")) + "\n" + indent("RabbitMQ then shows:\n"+m.rabbit) + "\n" + indent("Ferry shows:\n"+m.ferry)
}

// pair is the two brokers under comparison.
type pair struct {
	rabbit, ferry broker
	// agreed is told each outcome that the brokers share.
	agreed func(outcome string)
}

// compare plays a script in lockstep. Brokers do some work after they reply, so a difference counts only once it has
// lasted for the given time; agreement never waits for a clock.
func (p pair) compare(t *testing.T, script []step, lasting time.Duration) *mismatch {
	rabbit, ferry := newPlayer(t, p.rabbit), newPlayer(t, p.ferry)
	var found *mismatch
	for i := 0; i < len(script) && found == nil; i++ {
		s := script[i]
		for attempt, deadline := 0, time.Now().Add(lasting); ; attempt++ {
			if attempt == 0 || s.repeat {
				rabbit.play(s)
				ferry.play(s)
			}
			rabbitShows, ferryShows := rabbit.observe(), ferry.observe()
			if s.accepts(rabbitShows, ferryShows) {
				if p.agreed != nil {
					p.agreed(rabbitShows)
				}
				break
			}
			if attempt > 1 && time.Now().After(deadline) {
				found = &mismatch{script[:i+1], rabbitShows, ferryShows}
				break
			}
			time.Sleep(min(time.Duration(attempt)*time.Millisecond, pollInterval))
		}
	}
	rabbit.tidy()
	ferry.tidy()
	return found
}

// shrink drops steps, in ever smaller runs, for as long as the script still fails.
func (p pair) shrink(t *testing.T, original *mismatch) *mismatch {
	const hasty = 50 * time.Millisecond
	p.agreed = nil
	shortest := original
	for size := len(original.script) / 2; size > 0; size /= 2 {
		for end := len(shortest.script) - 1; end > 0; end = min(end-size, len(shortest.script)-1) {
			shorter := slices.Delete(slices.Clone(shortest.script), max(0, end-size), end)
			if doublesUp(shorter) {
				continue
			}
			if m := p.compare(t, shorter, hasty); m != nil {
				shortest = m
			}
		}
	}
	if confirmed := p.compare(t, shortest.script, *lasting); confirmed != nil {
		return confirmed
	}
	return original
}

// doublesUp reports whether a connection starts a second consumer beside its first, which would let a script race.
func doublesUp(script []step) bool {
	running := map[int]string{}
	for _, s := range script {
		switch tag := s.values["consumer"]; {
		case s.method == "basic.cancel" && tag == running[s.connection]:
			delete(running, s.connection)
		case s.method != "basic.consume" || s.values["queue"] == "absent":
		case running[s.connection] != "" && running[s.connection] != tag:
			return true
		default:
			running[s.connection] = tag
		}
	}
	return false
}
