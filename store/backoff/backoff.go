// Package backoff spaces out attempts that keep failing. It starts no goroutine or timer,
// so its state can sit in a struct under the owner's lock, and it works in virtual time.
package backoff

import (
	"cmp"
	"math/rand/v2"
	"time"
)

// Policy says how a delay grows.
type Policy struct {
	First, Max time.Duration
	Factor     int // 2 if zero
}

// Next returns the delay that follows the last one, which is 0 before the first failure.
func (p Policy) Next(last time.Duration) time.Duration {
	return min(max(time.Duration(cmp.Or(p.Factor, 2))*last, p.First), p.Max)
}

// After returns the delay that follows some failures in a row, for a caller that counts them.
func (p Policy) After(failures int) (delay time.Duration) {
	for ; failures > 0 && delay < p.Max; failures-- {
		delay = p.Next(delay)
	}
	return delay
}

// Jitter shortens a delay by up to an eighth, so that many who failed together do not retry together.
func Jitter(delay time.Duration) time.Duration { return delay - rand.N(max(delay/8, 1)) }

// State holds back the attempts of a caller that polls and does not sleep. Its zero value holds nothing back.
type State struct {
	Delay time.Duration
	Until time.Time
}

// Fail holds attempts back for the policy's next delay.
func (s *State) Fail(p Policy) {
	s.Delay = p.Next(s.Delay)
	s.Until = time.Now().Add(s.Delay)
}

// Waiting reports whether it is too early for another attempt.
func (s *State) Waiting() bool { return time.Now().Before(s.Until) }
