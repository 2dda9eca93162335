package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/traffic/override"
	"github.com/ferrymq/ferry/store"
)

// incidentShownFor is how long a loss or a fork stays among the problems. The counts stay for good.
const incidentShownFor = 24 * time.Hour

// damageShownFor is the same for messages that a disk has damaged.
const damageShownFor = 30 * 24 * time.Hour

// Status reports what this site knows. It never waits for the network.
func (m *Monitor) Status() Status {
	current, _ := m.mesh.Versions()
	view := m.mesh.Status()
	status := Status{
		Topology: TopologyStatus{Version: current.Number, Hash: current.Hash},
		Links:    []LinkStatus{}, Backlogs: []Backlog{}, Relayed: []Backlog{}, Arrivals: []Arrivals{}, Problems: []Problem{},
	}
	for _, problem := range view.Problems {
		status.Problems = append(status.Problems, Problem{Code: Code(problem.Code), Site: problem.Site, Subject: Subject{Name: problem.Name}, Message: problem.Message})
	}
	m.store.Update(func(tx *store.Tx) {
		holdings, intakes := m.engine.Holdings(tx), m.engine.Inboxes.Intakes()
		notInstalled := notInstalledAmong(view.Sites, holdings, intakes)
		for _, site := range view.Sites {
			if site.State == mesh.NotInstalled && !notInstalled[site.Name] {
				site.State = mesh.Unknown
			}
			status.Sites = append(status.Sites, SiteStatus{
				Name: site.Name, State: site.State, Address: site.Address, Via: m.engine.Route(site.Name).Next,
				TopologyVersion: site.TopologyVersion, TopologyHash: site.TopologyHash,
			})
		}
		for _, link := range view.Links {
			state := "up"
			if !link.Up {
				state = "down"
			}
			if !link.Up && !notInstalled[link.Peer] {
				status.problem("link-down", link.Peer, "the link from %s to %s is down: %s", m.site, link.Peer, cmp.Or(link.LastError, "it has not come up yet")).ForSeconds = time.Since(link.Since).Seconds()
			}
			carried := m.traffic.Stats(link.Peer)
			status.Links = append(status.Links, LinkStatus{
				Peer: link.Peer, State: state, NotInstalled: notInstalled[link.Peer], Transport: link.Transport, ForSeconds: time.Since(link.Since).Seconds(), RTTMillis: link.RTT.Seconds() * 1000,
				SentBytes: link.SentBytes + carried.SentBytes, ReceivedBytes: link.ReceivedBytes + carried.ReceivedBytes, SentMessages: carried.SentMessages,
				Stripes: carried.Stripes, Compressing: carried.Compressing, TCPStripe: carried.TCPStripe, Drops: link.Drops, LastError: link.LastError,
				MaxDelaySeconds: m.engine.MaxDelay(link.Peer).Seconds(),
			})
		}
		m.addOverrides(&status, tx.Now())
		slices.SortFunc(holdings, func(a, b lanes.Holding) int {
			return cmp.Or(cmp.Compare(a.To, b.To), cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Lane, b.Lane))
		})
		for _, holding := range holdings {
			if holding.Lane != lanes.SignalLane {
				status.addHolding(m.site, holding, m.engine.Route(holding.To), m.troubledFor(holding), notInstalled[holding.To])
				status.addDamage(holding, tx)
				status.addFork(holding, tx.Now())
			}
		}
		slices.SortFunc(intakes, func(a, b lanes.Intake) int {
			return cmp.Or(cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Lane, b.Lane))
		})
		for _, intake := range intakes {
			if intake.Lane != lanes.SignalLane {
				status.addIntake(m.site, intake, tx.Now())
			}
		}
		m.addProgress(tx, &status, notInstalled)
	})
	status.addNextHops(m.site, current.Topology)
	return status
}

// notInstalledAmong leaves out the sites that the lanes have heard from, since a data folder may be older than its directory.
func notInstalledAmong(sites []mesh.SiteState, holdings []lanes.Holding, intakes []lanes.Intake) map[string]bool {
	names := map[string]bool{}
	for _, site := range sites {
		if site.State == mesh.NotInstalled {
			names[site.Name] = true
		}
	}
	for _, holding := range holdings {
		if holding.Delivered > 0 {
			delete(names, holding.To)
		}
	}
	for _, intake := range intakes {
		delete(names, intake.Origin)
	}
	return names
}

// problem returns the new entry, for the caller to date.
func (s *Status) problem(code Code, site, format string, args ...any) *Problem {
	s.Problems = append(s.Problems, Problem{Code: code, Site: site, Message: fmt.Sprintf(format, args...)})
	return &s.Problems[len(s.Problems)-1]
}

// onLane says which lane a problem concerns, and the site at its other end.
func (p *Problem) onLane(lane, peer string) *Problem {
	p.Lane, p.Peer = lane, peer
	return p
}

// addHolding expects holdings in order of destination.
func (s *Status) addHolding(self string, h lanes.Holding, route lanes.Route, troubledSeconds float64, notInstalled bool) {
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
		Accepted: h.Accepted, Delivered: h.Delivered, Dropped: h.Dropped, Skipped: h.Skipped, Trimmed: h.Trimmed, Released: h.Released, Rejected: h.Rejected, Damaged: h.Damaged,
	})
	to := cmp.Or(h.To, "any of its sites")
	switch {
	case h.Messages == 0, notInstalled && !h.Refused:
	case h.Refused:
		full := cmp.Or(route.Next, h.To)
		s.problem("destination-full", full, "%s has no room for more of lane %q from %s to %s, which has %s waiting at %s",
			full, h.Lane, h.Origin, to, messageCount(h.Messages), self).onLane(h.Lane, h.To).ForSeconds = troubledSeconds
	case !route.Live && !h.Relayed && h.To != lanes.Anywhere:
		s.problem("destination-unreachable", h.To, "no working path leads to %s; lane %q has %s waiting at %s",
			to, h.Lane, messageCount(h.Messages), self).onLane(h.Lane, self).ForSeconds = min(troubledSeconds, h.Oldest.Seconds())
	}
	if h.Full {
		s.problem("backlog-full", h.To, "lane %q from %s to %s has reached its limit of %d bytes, and takes no more", h.Lane, self, to, h.MaxBytes).onLane(h.Lane, self)
	}
	if h.Trimming {
		s.problem("backlog-skipping", h.To, "the backlog rule of lane %q at %s has skipped %s that %s has not acknowledged",
			h.Lane, self, messageCount(h.Skipped), to).onLane(h.Lane, self)
	}
}

func messageCount(n int64) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}

func (s *Status) addIntake(self string, in lanes.Intake, now time.Duration) {
	s.Arrivals = append(s.Arrivals, Arrivals{From: in.Origin, Lane: in.Lane, Received: in.Received, Dropped: in.Dropped, Lost: in.Lost, Damaged: in.Damaged})
	if in.DamagedAt != 0 && now-in.DamagedAt < damageShownFor {
		s.problem("messages-damaged", in.Origin, "%s of lane %q will never come to %s, because of a damaged disk at %s",
			messageCount(in.Damaged), in.Lane, self, in.Origin).onLane(in.Lane, self).ForSeconds = (now - in.DamagedAt).Seconds()
	}
	if in.LostAt != 0 && now-in.LostAt < incidentShownFor {
		s.problem("messages-lost", self, "%s has no record of %s of lane %q that %s no longer holds: "+
			"the data of %[1]s was wiped or restored, or the site was retired for a while",
			self, messageCount(in.Lost), in.Lane, in.Origin).onLane(in.Lane, in.Origin).ForSeconds = (now - in.LostAt).Seconds()
	}
	if in.ForkedAt != 0 && now-in.ForkedAt < incidentShownFor {
		s.problem("origin-forked", in.Origin, "lane %q of %s does not follow on from what it sent to %s before: "+
			"%[2]s was wiped, restored or cloned, and what only it held may be lost", in.Lane, in.Origin, self).onLane(in.Lane, self).ForSeconds = (now - in.ForkedAt).Seconds()
	}
}

func (s *Status) addFork(h lanes.Holding, now time.Duration) {
	if h.ForkedAt != 0 && now-h.ForkedAt < incidentShownFor {
		s.problem("origin-forked", h.Origin, "%s has messages of lane %q that %s did not send: the running node was copied or turned back with its memory, "+
			"so messages from before then may arrive twice", h.To, h.Lane, h.Origin).onLane(h.Lane, h.To).ForSeconds = (now - h.ForkedAt).Seconds()
	}
}

func (s *Status) addDamage(h lanes.Holding, tx *store.Tx) {
	if h.Damaged+h.Spoiled == 0 {
		return
	}
	if found := tx.Damage(); h.Spoiled > 0 || len(found) > 0 && tx.Now()-found[len(found)-1].Found < damageShownFor {
		s.problem("messages-damaged", h.Origin, "lane %q to %s has lost %s to a damaged disk, and has %d more damaged at %s; what had not already left is lost",
			h.Lane, cmp.Or(h.To, "any of its sites"), messageCount(h.Damaged), h.Spoiled, h.Origin).onLane(h.Lane, h.To)
	}
}

func (m *Monitor) withOverrides(link LinkStatus, now time.Duration) LinkStatus {
	describe := func(state override.State) *LinkOverride {
		active, mine := state.InForce(now)
		if active.ID == 0 {
			return nil
		}
		described := &LinkOverride{By: link.Peer, LeftSeconds: (active.Until - now).Seconds(), BitsPerSecond: active.BitsPerSecond}
		if mine {
			described.By = m.site
		}
		return described
	}
	link.Pause, link.Cap = describe(m.traffic.Overrides(link.Peer).Pause), describe(m.traffic.Overrides(link.Peer).Cap)
	if link.Pause != nil && link.State == "up" {
		link.State = "paused"
	}
	return link
}

// addOverrides completes the links of a status.
func (m *Monitor) addOverrides(status *Status, now time.Duration) {
	for i, link := range status.Links {
		status.Links[i] = m.withOverrides(link, now)
		status.reportOverrides(m.site, status.Links[i])
	}
}

func (s *Status) reportOverrides(self string, link LinkStatus) {
	otherEnd := func(c *LinkOverride) string {
		if c.By == link.Peer {
			return self
		}
		return link.Peer
	}
	left := func(c *LinkOverride) time.Duration { return time.Duration(c.LeftSeconds+0.5) * time.Second }
	if c := link.Pause; c != nil {
		s.problem("link-paused", link.Peer, "an operator at %s has paused the link to %s for another %s, and its messages wait", c.By, otherEnd(c), left(c))
	}
	if c := link.Cap; c != nil {
		s.problem("link-capped", link.Peer, "an operator at %s has capped the link to %s at %s for another %s", c.By, otherEnd(c), override.FormatBits(c.BitsPerSecond), left(c))
	}
}
