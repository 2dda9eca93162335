package federation

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/ferrymq/ferry/federation/internal/curb"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/wire"
	"github.com/ferrymq/ferry/store"
)

const curbPrefix = "curb/1/"

// Curb is an operator's pause or cap of a link.
type Curb struct {
	By            string  `json:"by"` // the end where it was ordered
	LeftSeconds   float64 `json:"left_seconds"`
	BitsPerSecond int64   `json:"bits_per_second,omitempty"` // of a cap
}

// PauseLink stops messages in both directions on the link to a neighbour, for a while.
// Like CapLink and ResumeLink, it returns once the order is on disk, and does not need the link to be up.
func (m *Member) PauseLink(ctx context.Context, peer string, lasting time.Duration) error {
	if err := checkLasting(lasting); err != nil {
		return err
	}
	return m.order(ctx, peer, func(link *curb.Link, now time.Duration) {
		link.Pause.Replace(curb.Order{ID: transport.Random(), Until: now + lasting})
	})
}

// CapLink limits each direction of a link for a while. It cannot raise the topology's own cap.
func (m *Member) CapLink(ctx context.Context, peer string, bitsPerSecond int64, lasting time.Duration) error {
	if err := checkLasting(lasting); err != nil {
		return err
	}
	if bitsPerSecond < curb.LeastBitsPerSecond {
		return fmt.Errorf("a cap is at least %dkbit; to stop the link, pause it", curb.LeastBitsPerSecond/1000)
	}
	if declared, _ := m.Current().Topology.Link(m.site, peer); declared.BitsPerSecond > 0 && bitsPerSecond > declared.BitsPerSecond {
		return fmt.Errorf(`the topology caps this link at %s, and only a change of its "bandwidth" raises that`, formatBits(declared.BitsPerSecond))
	}
	return m.order(ctx, peer, func(link *curb.Link, now time.Duration) {
		link.Cap.Replace(curb.Order{ID: transport.Random(), Until: now + lasting, BitsPerSecond: bitsPerSecond})
	})
}

// ResumeLink ends a link's pause and its cap, whichever end ordered them.
func (m *Member) ResumeLink(ctx context.Context, peer string) error {
	return m.order(ctx, peer, func(link *curb.Link, _ time.Duration) {
		link.Pause.Replace(curb.Order{})
		link.Cap.Replace(curb.Order{})
	})
}

func checkLasting(lasting time.Duration) error {
	if lasting < time.Second || lasting > curb.Longest {
		return fmt.Errorf("a pause or a cap lasts from 1 second to %d days", curb.Longest/(24*time.Hour))
	}
	return nil
}

func formatBits(bitsPerSecond int64) string {
	if bitsPerSecond >= 1e6 {
		return fmt.Sprintf("%.6gMbit", float64(bitsPerSecond)/1e6)
	}
	return fmt.Sprintf("%.6gkbit", float64(bitsPerSecond)/1e3)
}

func (m *Member) order(ctx context.Context, peer string, change func(link *curb.Link, now time.Duration)) error {
	if _, declared := m.Current().Topology.Link(m.site, peer); !declared {
		return fmt.Errorf("site %s has no link to %q; give the order at one end of the link, and name the other", m.site, peer)
	}
	synced := newSignal()
	m.store.Update(func(tx *store.Tx) {
		link := m.curbs[peer]
		change(&link, tx.Now())
		m.setCurbs(tx, peer, link)
		if s := m.traffic[peer].session; s != nil {
			s.curbsDue = true
			s.receipts.raise()
		}
		tx.AfterSync(func(*store.Tx) { synced.raise() })
	})
	if err := synced.wait(ctx); err != nil {
		return fmt.Errorf("the order is in force, but is not on disk yet: %w", err)
	}
	return nil
}

func (m *Member) loadCurbs(tx *store.Tx) {
	m.curbs = map[string]curb.Link{}
	for _, key := range tx.Keys(curbPrefix) {
		var link curb.Link
		stored, _ := tx.Get(key)
		if err := json.Unmarshal(stored, &link); err != nil {
			m.logger.Warn("a link's pause or cap cannot be read, and has ended", "key", key, "error", err)
			continue
		}
		m.curbs[strings.TrimPrefix(key, curbPrefix)] = link
	}
}

// setCurbs stores a link's new state, and acts on it.
func (m *Member) setCurbs(tx *store.Tx, peer string, link curb.Link) {
	before := m.curbs[peer]
	if link.Expire(tx.Now()); link == before {
		return
	}
	if m.curbs[peer] = link; link == (curb.Link{}) {
		delete(m.curbs, peer)
		tx.Delete(curbPrefix + peer)
	} else {
		stored, _ := json.Marshal(link) // plain values cannot fail
		tx.Put(curbPrefix+peer, stored)
	}
	m.logCurb("pause", peer, before.Pause, link.Pause, tx.Now())
	m.logCurb("cap", peer, before.Cap, link.Cap, tx.Now())
	if s := m.traffic[peer].session; s != nil {
		s.obeyCurbs(tx)
	}
	m.host.Changed(tx)
	m.wake.raise()
}

func (m *Member) logCurb(kind, peer string, before, after curb.Orders, now time.Duration) {
	was, _ := before.InForce(0)
	switch is, mine := after.InForce(now); is.ID {
	case was.ID:
	case 0:
		m.logger.Info("a link's "+kind+" has ended", "peer", peer)
	default:
		m.logger.Info("a link's "+kind+" has begun", "peer", peer, "for", (is.Until - now).Round(time.Second), "ordered_here", mine)
	}
}

// expireCurbs ends what is due, and returns the sooner of next and its own next deadline.
func (m *Member) expireCurbs(tx *store.Tx, next time.Duration) time.Duration {
	for peer, link := range m.curbs {
		if due := link.Expire(tx.Now()); due != 0 {
			next = min(cmp.Or(next, due), due)
		}
		m.setCurbs(tx, peer, link)
	}
	return next
}

func (s *session) obeyCurbs(tx *store.Tx) {
	link := s.curbs[s.peer]
	pause, _ := link.Pause.InForce(tx.Now())
	limit, _ := link.Cap.InForce(tx.Now())
	s.engine.SetPaused(s.peer, pause.ID != 0)
	if s.capBits.Swap(limit.BitsPerSecond) != limit.BitsPerSecond {
		s.recapped.raise()
	}
}

// greetCurbs starts a session. The orders go ahead of any receipt, and a neighbour sends no backlog before it has one.
func (s *session) greetCurbs(tx *store.Tx) {
	if _, s.curbsDue = s.curbs[s.peer]; s.curbsDue {
		s.obeyCurbs(tx)
		s.receipts.raise()
	}
}

func (s *session) appendCurbs(tx *store.Tx, frames []byte) []byte {
	if !s.curbsDue {
		return frames
	}
	s.curbsDue, s.curbsTold = false, true
	link := s.curbs[s.peer]
	return wire.AppendFrame(frames, wire.KindCurbs, link.Tell(tx.Now()))
}

func (s *session) hearCurbs(told []byte) (err error) {
	s.store.Update(func(tx *store.Tx) {
		link := s.curbs[s.peer]
		if err = link.Hear(told, tx.Now()); err != nil {
			err = fmt.Errorf("a pause or cap from %s is malformed: %w", s.peer, err)
			return
		}
		s.setCurbs(tx, s.peer, link)
		if !s.curbsTold { // it may hold an order of ours that we have forgotten
			s.curbsDue = true
			s.receipts.raise()
		}
	})
	return err
}

// capBitsPerSecond is the lower of the topology's cap and the operator's, or zero.
func (s *session) capBitsPerSecond() int64 {
	declared, ordered := s.link.Settings().BitsPerSecond, s.capBits.Load()
	return min(cmp.Or(declared, ordered), cmp.Or(ordered, declared))
}

func (m *Member) withCurbs(link LinkStatus, now time.Duration) LinkStatus {
	describe := func(orders curb.Orders) *Curb {
		order, mine := orders.InForce(now)
		if order.ID == 0 {
			return nil
		}
		described := &Curb{By: link.Peer, LeftSeconds: (order.Until - now).Seconds(), BitsPerSecond: order.BitsPerSecond}
		if mine {
			described.By = m.site
		}
		return described
	}
	link.Pause, link.Cap = describe(m.curbs[link.Peer].Pause), describe(m.curbs[link.Peer].Cap)
	if link.Pause != nil && link.State == "up" {
		link.State = "paused"
	}
	return link
}

// addCurbs completes the links of a status.
func (m *Member) addCurbs(status *Status, now time.Duration) {
	for i, link := range status.Links {
		status.Links[i] = m.withCurbs(link, now)
		status.reportCurbs(status.Links[i])
	}
}

func (s *Status) reportCurbs(link LinkStatus) {
	left := func(c *Curb) time.Duration { return time.Duration(c.LeftSeconds+0.5) * time.Second }
	if c := link.Pause; c != nil {
		s.problem("link-paused", link.Peer, "an operator at %s has paused the link to %s for another %s, and its messages wait", c.By, link.Peer, left(c))
	}
	if c := link.Cap; c != nil {
		s.problem("link-capped", link.Peer, "an operator at %s has capped the link to %s at %s for another %s", c.By, link.Peer, formatBits(c.BitsPerSecond), left(c))
	}
}
