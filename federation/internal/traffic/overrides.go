package traffic

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/traffic/override"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

const overridePrefix = "curb/1/"

// Pause stops messages in both directions on the link to a neighbour, for a while.
// Like Cap and Resume, it returns once the override is on disk, and does not need the link to be up.
func (d *Driver) Pause(ctx context.Context, t *topology.Topology, peer string, duration time.Duration) error {
	if err := checkDuration(duration); err != nil {
		return err
	}
	return d.changeOverrides(ctx, t, peer, func(link *override.Link, now time.Duration) {
		link.Pause.Replace(override.Override{ID: transport.Random(), Until: now + duration})
	})
}

// Cap limits each direction of a link for a while. It cannot raise the topology's own cap.
func (d *Driver) Cap(ctx context.Context, t *topology.Topology, peer string, bitsPerSecond int64, duration time.Duration) error {
	if err := checkDuration(duration); err != nil {
		return err
	}
	if bitsPerSecond < override.LeastBitsPerSecond {
		return fmt.Errorf("a cap is at least %dkbit; to stop the link, pause it", override.LeastBitsPerSecond/1000)
	}
	if declared, _ := t.Link(d.Site, peer); declared.BitsPerSecond > 0 && bitsPerSecond > declared.BitsPerSecond {
		return fmt.Errorf(`the topology caps this link at %s, and only a change of its "bandwidth" raises that`, override.FormatBits(declared.BitsPerSecond))
	}
	return d.changeOverrides(ctx, t, peer, func(link *override.Link, now time.Duration) {
		link.Cap.Replace(override.Override{ID: transport.Random(), Until: now + duration, BitsPerSecond: bitsPerSecond})
	})
}

// Resume ends a link's pause and its cap, whichever end ordered them.
func (d *Driver) Resume(ctx context.Context, t *topology.Topology, peer string) error {
	return d.changeOverrides(ctx, t, peer, func(link *override.Link, _ time.Duration) {
		link.Pause.Replace(override.Override{})
		link.Cap.Replace(override.Override{})
	})
}

func checkDuration(duration time.Duration) error {
	if duration < time.Second || duration > override.Longest {
		return fmt.Errorf("a pause or a cap lasts from 1 second to %d days", override.Longest/(24*time.Hour))
	}
	return nil
}

func (d *Driver) changeOverrides(ctx context.Context, t *topology.Topology, peer string, change func(link *override.Link, now time.Duration)) error {
	if _, declared := t.Link(d.Site, peer); !declared {
		return fmt.Errorf("site %s has no link to %q; give the order at one end of the link, and name the other", d.Site, peer)
	}
	synced := wake.NewSignal()
	d.Store.Update(func(tx *store.Tx) {
		link := d.overrides[peer]
		change(&link, tx.Now())
		d.setOverrides(tx, peer, link)
		if s := d.sessions[peer]; s != nil {
			s.overridesDue = true
			s.receipts.Raise()
		}
		tx.AfterSync(func(*store.Tx) { synced.Raise() })
	})
	if !wake.Wait(ctx, synced) {
		return fmt.Errorf("the order is in force, but is not on disk yet: %w", ctx.Err())
	}
	return nil
}

func (d *Driver) loadOverrides(tx *store.Tx) {
	d.overrides = map[string]override.Link{}
	for _, key := range tx.Keys(overridePrefix) {
		var link override.Link
		stored, _ := tx.Get(key)
		if err := json.Unmarshal(stored, &link); err != nil {
			d.Logger.Warn("a link's pause or cap cannot be read, and has ended", "key", key, "error", err)
			continue
		}
		d.overrides[strings.TrimPrefix(key, overridePrefix)] = link
	}
}

// setOverrides stores a link's new state, and acts on it.
func (d *Driver) setOverrides(tx *store.Tx, peer string, link override.Link) {
	before := d.overrides[peer]
	if link.Expire(tx.Now()); link == before {
		return
	}
	if d.overrides[peer] = link; link == (override.Link{}) {
		delete(d.overrides, peer)
		tx.Delete(overridePrefix + peer)
	} else {
		stored, _ := json.Marshal(link) // plain values cannot fail
		tx.Put(overridePrefix+peer, stored)
	}
	d.logOverride("pause", peer, before.Pause, link.Pause, tx.Now())
	d.logOverride("cap", peer, before.Cap, link.Cap, tx.Now())
	if s := d.sessions[peer]; s != nil {
		s.applyOverrides(tx)
	}
	d.Changed(tx)
	d.Wake.Raise()
}

func (d *Driver) logOverride(kind, peer string, before, after override.State, now time.Duration) {
	was, _ := before.InForce(0)
	switch is, mine := after.InForce(now); is.ID {
	case was.ID:
	case 0:
		d.Logger.Info("a link's "+kind+" has ended", "peer", peer)
	default:
		d.Logger.Info("a link's "+kind+" has begun", "peer", peer, "for", (is.Until - now).Round(time.Second), "ordered_here", mine)
	}
}

// expireOverrides ends what is due, and returns the sooner of next and its own next deadline.
func (d *Driver) expireOverrides(tx *store.Tx, next time.Duration) time.Duration {
	for peer, link := range d.overrides {
		if due := link.Expire(tx.Now()); due != 0 {
			next = min(cmp.Or(next, due), due)
		}
		d.setOverrides(tx, peer, link)
	}
	return next
}

func (s *session) applyOverrides(tx *store.Tx) {
	link := s.overrides[s.peer]
	pause, _ := link.Pause.InForce(tx.Now())
	limit, _ := link.Cap.InForce(tx.Now())
	s.Engine.SetPaused(s.peer, pause.ID != 0)
	if s.capBits.Swap(limit.BitsPerSecond) != limit.BitsPerSecond {
		s.recapped.Raise()
	}
}

// startOverrides starts a session. The overrides go ahead of any receipt, and a neighbour sends no backlog before it has one.
func (s *session) startOverrides(tx *store.Tx) {
	if _, s.overridesDue = s.overrides[s.peer]; s.overridesDue {
		s.applyOverrides(tx)
		s.receipts.Raise()
	}
}

func (s *session) appendOverrides(tx *store.Tx, frames []byte) []byte {
	if !s.overridesDue {
		return frames
	}
	s.overridesDue, s.overridesSent = false, true
	link := s.overrides[s.peer]
	return wire.AppendFrame(frames, wire.KindOverrides, link.Encode(tx.Now()))
}

func (s *session) receiveOverrides(encoded []byte) (err error) {
	s.Store.Update(func(tx *store.Tx) {
		link := s.overrides[s.peer]
		if err = link.Merge(encoded, tx.Now()); err != nil {
			err = fmt.Errorf("a pause or cap from %s is malformed: %w", s.peer, err)
			return
		}
		s.setOverrides(tx, s.peer, link)
		if !s.overridesSent { // it may hold an override of ours that we have forgotten
			s.overridesDue = true
			s.receipts.Raise()
		}
	})
	return err
}

// capBitsPerSecond is the lower of the topology's cap and the operator's, or zero.
func (s *session) capBitsPerSecond() int64 {
	declared, ordered := s.link.Settings().BitsPerSecond, s.capBits.Load()
	return min(cmp.Or(declared, ordered), cmp.Or(ordered, declared))
}
