package wan

import (
	"bytes"
	"slices"
	"time"
)

const (
	segmentHeaderBytes = 52 // IPv4, and TCP with timestamps

	firstWindow  = 10 // segments
	firstTimeout = time.Second
	leastMargin  = 200 * time.Millisecond
	maxTimeout   = 2 * time.Minute
)

// sender is TCP in outline: Reno's window, selective acknowledgements, and a timeout that doubles.
type sender struct {
	unsent            bytes.Buffer
	next              uint64
	flight            []*segment // in the order last sent
	window, threshold float64
	recovered         uint64 // the loss of a segment before this one has been answered already
	rtt               time.Duration
	backoffs          int
	timeout           *time.Timer
}

type segment struct {
	number uint64
	data   []byte
	lost   bool
}

// delivery is a TCP packet on its way.
type delivery struct {
	arrival time.Duration
	arrive  func()
}

// sendSegment decides the fate of one TCP packet. Such packets are never reordered or repeated.
func (n *Network) sendSegment(from, to *Host, payloadBytes int, arrive func()) {
	if !from.up() || from.paused || to == nil {
		return
	}
	p, now, size := n.path(from, to), time.Since(n.start), payloadBytes+segmentHeaderBytes
	p.sentBytes += int64(size)
	p.sentPackets++
	if p.conditions.Cut || p.conditions.BlockTCP {
		return
	}
	arrival, arrives := n.carry(p, size, now)
	if !arrives {
		return
	}
	p.segments = append(p.segments, delivery{arrival, arrive})
	n.after(onTick(arrival)-now, func() {
		for len(p.segments) > 0 && p.segments[0].arrival <= time.Since(n.start) {
			first := p.segments[0]
			p.segments = p.segments[1:]
			if to.up() && !to.paused {
				first.arrive()
			}
		}
	})
}

func (s *stream) alive() bool { return s.err == nil && s.life == s.host.life }

// send sends one packet to the other end, whose host answers with a reset if that end is gone.
func (s *stream) send(payloadBytes int, arrive func(*stream)) {
	if s.life != s.host.life {
		return
	}
	n := s.host.network
	n.sendSegment(s.host, s.other.host, payloadBytes, func() {
		if s.other.alive() {
			arrive(s.other)
		} else if s.err == nil {
			n.sendSegment(s.other.host, s.host, 0, s.reset)
		}
	})
}

// pump sends what the windows allow, repeats first.
func (s *stream) pump() {
	if !s.alive() {
		return
	}
	underWay := 0
	var lost []*segment
	for _, each := range s.flight {
		if each.lost {
			lost = append(lost, each)
		} else {
			underWay++
		}
	}
	size := s.host.network.path(s.host, s.other.host).conditions.MTU - segmentHeaderBytes
	for ; float64(underWay) < s.window; underWay++ {
		switch {
		case len(lost) > 0:
			again := lost[0]
			lost, s.flight = lost[1:], slices.DeleteFunc(s.flight, func(each *segment) bool { return each == again })
			again.lost = false
			s.transmit(again)
		case s.unsent.Len() > 0 && s.other.unread.Len()+len(s.flight)*size < unreadBytes:
			s.transmit(&segment{number: s.next, data: bytes.Clone(s.unsent.Next(size))})
			s.next++
			s.changed.Broadcast()
		default:
			return
		}
	}
}

func (s *stream) transmit(each *segment) {
	sent := time.Since(s.host.network.start) // the timestamp that the acknowledgement repeats
	if s.flight = append(s.flight, each); s.timeout == nil {
		s.startTimeout()
	}
	s.send(len(each.data), func(receiver *stream) {
		receiver.take(each)
		receiver.send(0, func(*stream) { s.acknowledged(each, sent) })
	})
}

func (s *stream) take(each *segment) {
	if each.number >= s.expected {
		s.early[each.number] = each.data
	}
	for ; s.early[s.expected] != nil; s.expected++ {
		s.unread.Write(s.early[s.expected])
		delete(s.early, s.expected)
		s.changed.Broadcast()
	}
}

func (s *stream) acknowledged(each *segment, sent time.Duration) {
	at := slices.Index(s.flight, each)
	if at < 0 {
		return
	}
	s.rtt += (time.Since(s.host.network.start) - sent - s.rtt) / 4
	for _, overtaken := range s.flight[:at] {
		overtaken.lost = true
		if overtaken.number >= s.recovered {
			s.recovered, s.threshold = s.next, max(2, s.window/2)
			s.window = s.threshold
		}
	}
	switch {
	case float64(len(s.flight)) < s.window/2: // the window is not what limits it
	case s.window < s.threshold:
		s.window++
	default:
		s.window += 1 / s.window
	}
	s.flight, s.backoffs = slices.Delete(s.flight, at, at+1), 0
	stop(s.timeout)
	if s.timeout = nil; len(s.flight) > 0 {
		s.startTimeout()
	}
	if s.pump(); s.lingering != nil && s.flushed() {
		s.abort()
	}
}

func (s *stream) startTimeout() {
	s.timeout = s.host.network.after(min((s.rtt+max(s.rtt, leastMargin))<<min(s.backoffs, 10), maxTimeout), func() {
		for _, each := range s.flight {
			each.lost = true
		}
		s.timeout, s.recovered, s.threshold, s.window = nil, s.next, max(2, s.window/2), 1
		s.backoffs++
		s.pump()
	})
}
