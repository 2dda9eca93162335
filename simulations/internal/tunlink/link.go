package tunlink

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// The ends' addresses are from the range that is reserved for benchmarks. Nothing else is reachable from either.
const (
	EdgeIP = "198.18.0.1"
	HubIP  = "198.18.0.2"
)

const (
	mtuBytes = 1500
	// maxPacketsInFlight bounds one direction, queue included: about 1 s at 800 Mbit/s.
	maxPacketsInFlight = 1 << 16
)

// Link is a path between two namespaces.
type Link struct {
	Edge, Hub *Namespace

	conditions atomic.Pointer[Conditions]
	sentBytes  atomic.Int64
	closed     chan struct{}
	movers     sync.WaitGroup
}

type packet struct {
	arrival time.Time
	data    []byte
}

// New makes both namespaces, whose TCP uses the named congestion control and large buffers.
func New(conditions Conditions, congestionControl string) (*Link, error) {
	if conditions.BitsPerSecond <= 0 || conditions.RoundTrip < 0 || conditions.Queue < 0 || conditions.Loss < 0 || conditions.Loss > 1 {
		return nil, errors.New("a path needs a rate above zero, no negative time, and a loss from 0 to 100%")
	}
	edge, err := newNamespace(EdgeIP, HubIP, congestionControl)
	if err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	hub, err := newNamespace(HubIP, EdgeIP, congestionControl)
	if err != nil {
		edge.close()
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	l := &Link{Edge: edge, Hub: hub, closed: make(chan struct{})}
	l.conditions.Store(&conditions)
	l.move(edge.device, hub.device)
	l.move(hub.device, edge.device)
	return l, nil
}

// SetCut starts or ends a silent cut.
func (l *Link) SetCut(cut bool) {
	conditions := *l.conditions.Load()
	conditions.Cut = cut
	l.conditions.Store(&conditions)
}

// SentBytes counts the IP packets that both ends have sent, headers included.
func (l *Link) SentBytes() int64 { return l.sentBytes.Load() }

// Close removes the path.
func (l *Link) Close() {
	close(l.closed)
	l.Edge.close()
	l.Hub.close()
	l.movers.Wait()
}

func (l *Link) move(from, to *os.File) {
	inFlight, spare := make(chan packet, maxPacketsInFlight), make(chan []byte, 1024)
	l.movers.Go(func() {
		defer close(inFlight)
		s := shaper{random: rand.New(rand.NewPCG(rand.Uint64(), 0))}
		buffer := make([]byte, mtuBytes)
		for {
			size, err := from.Read(buffer)
			if err != nil {
				return
			}
			l.sentBytes.Add(int64(size))
			arrival, arrives := s.admit(*l.conditions.Load(), time.Now(), size)
			if !arrives || len(inFlight) == cap(inFlight) {
				continue
			}
			inFlight <- packet{arrival, buffer[:size]}
			select {
			case buffer = <-spare:
			default:
				buffer = make([]byte, mtuBytes)
			}
		}
	})
	l.movers.Go(func() {
		timer := time.NewTimer(0)
		defer timer.Stop()
		for p := range inFlight {
			if wait := time.Until(p.arrival); wait > 0 {
				timer.Reset(wait)
				select {
				case <-timer.C:
				case <-l.closed:
					return
				}
			}
			_, _ = to.Write(p.data) // a packet that the kernel refuses is a lost packet
			select {
			case spare <- p.data[:mtuBytes]:
			default:
			}
		}
	})
}
