package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
)

// maxProblemAge keeps an age that another site reports within what a date can hold.
const maxProblemAge = 100 * 365 * 24 * time.Hour

// Raise adds a problem about this site, and returns it so that the caller can set its subject or its age.
// Other sites show the message too, so it names the site and never says "here".
func (s *Status) Raise(code Code, format string, args ...any) *federation.Problem {
	s.Problems = append(s.Problems, federation.Problem{Code: code, Site: s.Site, Message: fmt.Sprintf(format, args...)})
	return &s.Problems[len(s.Problems)-1]
}

// Self is how a problem's message names this site.
func (s *Status) Self() string {
	if s.Network == "" {
		return "this node"
	}
	return s.Site
}

// Counted writes a number with its noun, such as "1 message" or "2 messages".
func Counted[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// DescribeParked is the message of a MessagesParked problem. The sample describes one of the messages, and may be empty.
func DescribeParked(count int64, sample string) string {
	return fmt.Sprintf(`%s could not be placed%s; "ferry parked" lists, replays and discards such messages`, Counted(count, "message"), sample)
}

// Assess gives each problem its severity and advice, sorts the problems worst first, and sets each site's health.
// A site that only notices a problem stays healthy.
func (s *Status) Assess() {
	now := time.Now().UTC()
	s.complete(s.Problems, now)
	stale := map[bool]int{true: 1}
	slices.SortStableFunc(s.Problems, func(a, b federation.Problem) int {
		// "critical" sorts before "warning".
		return cmp.Or(cmp.Compare(stale[a.Stale], stale[b.Stale]), cmp.Compare(a.Severity, b.Severity), cmp.Compare(rank(a.Code), rank(b.Code)))
	})
	worst := map[string]string{}
	for _, p := range s.Problems {
		if site := cmp.Or(p.Site, p.ReportedBy); !p.Stale && worst[site] != Critical {
			worst[site] = p.Severity
		}
	}
	for i := range s.Sites {
		site, otherwise := &s.Sites[i], "unknown"
		switch {
		case site.Name == s.Site || site.Report != nil && !site.Report.Stale:
			otherwise = "ok"
		case site.State == federation.NotInstalled:
			otherwise = federation.NotInstalled
		case site.Away:
			otherwise = Away
		}
		if site.Health = cmp.Or(worst[site.Name], otherwise); site.Report != nil {
			s.complete(site.Report.Problems, now)
		}
	}
}

// complete makes a problem as severe as the worst of its effects.
func (s *Status) complete(problems []federation.Problem, now time.Time) {
	for i := range problems {
		p := &problems[i]
		kind, known := Find(p.Code)
		if known || p.Severity != Critical {
			p.Severity = kind.Severity
		}
		p.Action, p.ReportedBy = kind.Do, cmp.Or(p.ReportedBy, s.Site)
		p.Since = now.Add(-time.Duration(min(max(p.ForSeconds, 0), maxProblemAge.Seconds()) * float64(time.Second))).Truncate(time.Second)
		s.complete(p.Effects, now)
		if slices.ContainsFunc(p.Effects, func(effect federation.Problem) bool { return effect.Severity == Critical }) {
			p.Severity = Critical
		}
	}
}
