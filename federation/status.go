package federation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/store"
)

// incidentShownFor is how long a loss or a fork stays among the problems. The counts stay for good.
const incidentShownFor = 24 * time.Hour

// damageShownFor is the same for messages that a disk has damaged.
const damageShownFor = 30 * 24 * time.Hour

// Status reports what this site knows. It never waits for the network.
func (m *Member) Status() Status {
	current, view := m.Current(), m.mesh.Status()
	status := Status{
		Topology: TopologyStatus{Version: current.Number, Hash: current.Hash},
		Links:    []LinkStatus{}, Backlogs: []Backlog{}, Relayed: []Backlog{}, Arrivals: []Arrivals{}, Problems: []Problem{},
	}
	for _, problem := range view.Problems {
		status.Problems = append(status.Problems, Problem{Code: problem.Code, Site: problem.Site, Message: problem.Message})
	}
	m.store.Update(func(tx *store.Tx) {
		for _, site := range view.Sites {
			status.Sites = append(status.Sites, SiteStatus{
				Name: site.Name, State: site.State, Address: site.Address, Via: m.engine.Route(site.Name).Next,
				TopologyVersion: site.TopologyVersion, TopologyHash: site.TopologyHash,
			})
		}
		for _, link := range view.Links {
			state := "up"
			if !link.Up {
				state = "down"
				status.problem("link-down", link.Peer, "the link to %s is down: %s", link.Peer, cmp.Or(link.LastError, "it has not come up yet")).ForSeconds = time.Since(link.Since).Seconds()
			}
			status.Links = append(status.Links, m.withTraffic(LinkStatus{
				Peer: link.Peer, State: state, Transport: link.Transport, ForSeconds: time.Since(link.Since).Seconds(), RTTMillis: link.RTT.Seconds() * 1000,
				SentBytes: link.SentBytes, ReceivedBytes: link.ReceivedBytes, Drops: link.Drops, LastError: link.LastError,
			}))
		}
		m.addCurbs(&status, tx.Now())
		holdings := m.engine.Holdings(tx)
		slices.SortFunc(holdings, func(a, b lanes.Holding) int {
			return cmp.Or(cmp.Compare(a.To, b.To), cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Lane, b.Lane))
		})
		for _, holding := range holdings {
			if holding.Lane != SignalLane {
				status.addHolding(holding, m.engine.Route(holding.To), m.troubledFor(holding))
				status.addDamage(holding, tx)
				status.addFork(holding, tx.Now())
			}
		}
		intakes := m.engine.Intakes()
		slices.SortFunc(intakes, func(a, b lanes.Intake) int {
			return cmp.Or(cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Lane, b.Lane))
		})
		for _, intake := range intakes {
			if intake.Lane != SignalLane {
				status.addIntake(intake, tx.Now())
			}
		}
		m.addProgress(tx, &status)
	})
	return status
}

// problem returns the new entry, for the caller to date.
func (s *Status) problem(code, site, format string, args ...any) *Problem {
	s.Problems = append(s.Problems, Problem{Code: code, Site: site, Message: fmt.Sprintf(format, args...)})
	return &s.Problems[len(s.Problems)-1]
}

// addHolding expects holdings in order of destination.
func (s *Status) addHolding(h lanes.Holding, route lanes.Route, troubledSeconds float64) {
	list := &s.Backlogs
	if h.Relayed {
		list = &s.Relayed
	}
	if n := len(*list); n == 0 || (*list)[n-1].To != h.To {
		*list = append(*list, Backlog{To: h.To})
	}
	backlog := &(*list)[len(*list)-1]
	backlog.Messages += h.Messages
	backlog.Bytes += h.Bytes
	backlog.Lanes = append(backlog.Lanes, LaneBacklog{
		Origin: h.Origin, Lane: h.Lane, Messages: h.Messages, Bytes: h.Bytes, MaxBytes: h.MaxBytes, OldestSeconds: h.Oldest.Seconds(),
		Accepted: h.Accepted, Delivered: h.Delivered, Dropped: h.Dropped, Skipped: h.Skipped, Released: h.Released, Rejected: h.Rejected, Damaged: h.Damaged,
	})
	to := cmp.Or(h.To, "any of its sites")
	switch {
	case h.Messages == 0:
	case h.Refused:
		s.problem("destination-full", h.To, "%s has no room for more of lane %q to %s, which has %s waiting here", route.Next, h.Lane, to, messageCount(h.Messages)).ForSeconds = troubledSeconds
	case !route.Live && !h.Relayed && h.To != Anywhere:
		s.problem("destination-unreachable", h.To, "no working path leads to %s; lane %q has %s waiting here", to, h.Lane, messageCount(h.Messages)).ForSeconds = min(troubledSeconds, h.Oldest.Seconds())
	}
	if h.Full {
		s.problem("backlog-full", h.To, "lane %q to %s has reached its limit of %d bytes, and takes no more", h.Lane, to, h.MaxBytes)
	}
	if h.Skipped > 0 {
		s.problem("backlog-skipping", h.To, "the backlog rule of lane %q has skipped %s that %s has not acknowledged", h.Lane, messageCount(h.Skipped), to)
	}
}

func messageCount(n int64) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}

func (s *Status) addIntake(in lanes.Intake, now time.Duration) {
	s.Arrivals = append(s.Arrivals, Arrivals{From: in.Origin, Lane: in.Lane, Received: in.Received, Dropped: in.Dropped, Lost: in.Lost, Damaged: in.Damaged})
	if in.DamagedAt != 0 && now-in.DamagedAt < damageShownFor {
		s.problem("messages-damaged", in.Origin, "%s of lane %q will never come, because of a damaged disk at %s", messageCount(in.Damaged), in.Lane, in.Origin).ForSeconds = (now - in.DamagedAt).Seconds()
	}
	if in.LostAt != 0 && now-in.LostAt < incidentShownFor {
		s.problem("messages-lost", in.Origin, "this site has no record of %s of lane %q that %s no longer holds: "+
			"this site's data was wiped or restored, or the site was retired for a while", messageCount(in.Lost), in.Lane, in.Origin).ForSeconds = (now - in.LostAt).Seconds()
	}
	if in.ForkedAt != 0 && now-in.ForkedAt < incidentShownFor {
		s.problem("origin-forked", in.Origin, "lane %q of %s does not follow on from what it sent before: "+
			"that site was wiped, restored or cloned, and what only it held may be lost", in.Lane, in.Origin).ForSeconds = (now - in.ForkedAt).Seconds()
	}
}

func (s *Status) addFork(h lanes.Holding, now time.Duration) {
	if h.ForkedAt != 0 && now-h.ForkedAt < incidentShownFor {
		s.problem("origin-forked", h.Origin, "%s has more of lane %q than %s has sent: the running node was copied or turned back with its memory, "+
			"so messages from around then may be repeated or lost", h.To, h.Lane, h.Origin).ForSeconds = (now - h.ForkedAt).Seconds()
	}
}

func (s *Status) addDamage(h lanes.Holding, tx *store.Tx) {
	if h.Damaged+h.Spoiled == 0 {
		return
	}
	if found := tx.Damage(); h.Spoiled > 0 || len(found) > 0 && tx.Now()-found[len(found)-1].Found < damageShownFor {
		s.problem("messages-damaged", h.Origin, "lane %q to %s has lost %s to a damaged disk, and has %d more damaged here; what had not already left is lost",
			h.Lane, cmp.Or(h.To, "any of its sites"), messageCount(h.Damaged), h.Spoiled)
	}
}
