package wan

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func everywhere(string, string) bool { return true }

type pair struct {
	*Network
	hub, edge             *Host
	hubSocket, edgeSocket net.PacketConn
}

func newPair(t testing.TB, natTimeout time.Duration, change func(*Conditions)) pair {
	p := pair{Network: New(1)}
	p.Add(Rule{Applies: everywhere, Change: change})
	p.hub, p.edge = p.AddHost("hub", "hub.example:7400", 0), p.AddHost("edge", "", natTimeout)
	var hubErr, edgeErr error
	p.hubSocket, hubErr = p.hub.ListenPacket("")
	p.edgeSocket, edgeErr = p.edge.ListenPacket("")
	if err := errors.Join(hubErr, edgeErr); err != nil {
		t.Fatal(err)
	}
	return p
}

// send sends numbered packets.
func send(t testing.TB, from net.PacketConn, to net.Addr, count, size int) {
	for i := range count {
		payload := make([]byte, size)
		binary.BigEndian.PutUint32(payload, uint32(i))
		if _, err := from.WriteTo(payload, to); err != nil {
			t.Fatal(err)
		}
	}
}

// receive reads for ten seconds.
func receive(t testing.TB, socket net.PacketConn) (numbers []uint32, last time.Duration, source net.Addr) {
	start, buffer := time.Now(), make([]byte, 2000)
	if err := socket.SetReadDeadline(start.Add(10 * time.Second)); err != nil {
		t.Fatal(err)
	}
	for {
		_, from, err := socket.ReadFrom(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return numbers, last, source
		} else if err != nil {
			t.Fatal(err)
		}
		numbers, last, source = append(numbers, binary.BigEndian.Uint32(buffer)), time.Since(start), from
	}
}

func TestConditions(t *testing.T) {
	for name, test := range map[string]struct {
		change      func(*Conditions)
		least, most int
		last        time.Duration
		reordered   bool
	}{
		"delay":     {change: func(c *Conditions) { c.RTT, c.BitsPerSecond = time.Second, 0 }, least: 1000, most: 1000, last: 500 * time.Millisecond},
		"jitter":    {change: func(c *Conditions) { c.Jitter = 50 * time.Millisecond }, least: 1000, most: 1000},
		"loss":      {change: func(c *Conditions) { c.Loss = 0.2 }, least: 750, most: 850},
		"duplicate": {change: func(c *Conditions) { c.Duplicate = 0.2 }, least: 1150, most: 1250, reordered: true},
		"reorder":   {change: func(c *Conditions) { c.Reorder = 0.2 }, least: 1000, most: 1000, reordered: true},
		"mtu":       {change: func(c *Conditions) { c.MTU = 999 }},
		"cut":       {change: func(c *Conditions) { c.Cut = true }},
		"bandwidth": {change: func(c *Conditions) { c.BitsPerSecond, c.Queue = 800_000, time.Second }, least: 101, most: 101, last: 1030 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPair(t, 0, test.change)
				send(t, p.edgeSocket, p.hub.address, 1000, 1000-headerBytes)
				numbers, last, _ := receive(t, p.hubSocket)
				if len(numbers) < test.least || len(numbers) > test.most || test.last > 0 && last != test.last || slices.IsSorted(numbers) == test.reordered {
					t.Errorf("%d packets, the last after %v, sorted: %t", len(numbers), last, slices.IsSorted(numbers))
				}
				if sent := p.Traffic()[Direction{"edge", "hub"}]; sent != 1_000_000 {
					t.Errorf("counted %d bytes", sent)
				}
			})
		})
	}
}

func TestNATMappingsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, 15*time.Second, func(*Conditions) {})
		reaches := func(address net.Addr) bool {
			send(t, p.hubSocket, address, 1, 100)
			numbers, _, _ := receive(t, p.edgeSocket)
			return len(numbers) == 1
		}
		dial := func() net.Addr {
			send(t, p.edgeSocket, p.hub.address, 1, 100)
			_, _, source := receive(t, p.hubSocket)
			return source
		}
		if reaches(p.edge.address) {
			t.Error("an uninvited packet got in")
		}
		first := dial()
		if !reaches(first) || reaches(first) {
			t.Error("want an answer to pass after 10 s and not after 20 s")
		}
		if second := dial(); second.String() == first.String() || !reaches(second) {
			t.Errorf("want a new mapping that works, got %v after %v", second, first)
		}
	})
}

func TestFaultsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, 0, func(*Conditions) {})
		expect := func(what string, sent, want int) {
			send(t, p.edgeSocket, p.hub.address, sent, 100)
			if numbers, _, _ := receive(t, p.hubSocket); len(numbers) != want {
				t.Errorf("%s: %d packets, want %d", what, len(numbers), want)
			}
		}
		heal := p.Add(Cut(everywhere))
		expect("cut", 1, 0)
		heal()
		expect("healed", 1, 1)
		p.hub.Pause(true)
		expect("paused", 1000, 0)
		p.hub.Pause(false)
		expect("resumed", 0, pausedPackets)
		p.edge.Sever()
		expect("severed", 1, 0)
	})
}

func TestResolveKnowsOnlyItsHosts(t *testing.T) {
	p := newPair(t, 0, func(*Conditions) {})
	for name, known := range map[string]bool{"hub.example:7400": true, p.hub.address.String(): true, "other.example:7400": false, "127.0.0.1:7400": false} {
		if _, err := p.Resolve(t.Context(), name); (err == nil) != known {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestPacketsAllocateNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, buffer := newPair(t, time.Minute, func(*Conditions) {}), make([]byte, 1200)
		allocations := testing.AllocsPerRun(100, func() {
			_, writeErr := p.edgeSocket.WriteTo(buffer, p.hub.address)
			if _, _, err := p.hubSocket.ReadFrom(buffer); err != nil || writeErr != nil {
				t.Fatal(writeErr, err)
			}
		})
		if allocations > 0 {
			t.Errorf("%v allocations for a packet", allocations)
		}
	})
}
