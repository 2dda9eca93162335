// Package waitroom bounds the connections that have yet to prove who made them. The link
// port and every client listener put each new connection in a Room until its handshake is done.
package waitroom

import (
	"net"
	"slices"
	"sync"
	"time"
)

// Room holds connections during their handshake. A newcomer to a full room takes the place of the
// oldest connection of the host that has the most, so neither silent connections nor one busy host keep others out.
type Room struct {
	capacity int
	grace    time.Duration
	evict    func(net.Conn)

	mu      sync.Mutex
	waiting []*entry // the oldest first
	entries map[net.Conn]*entry
	byHost  map[string]int
}

type entry struct {
	conn  net.Conn
	host  string
	since time.Time
}

// New returns a room in which no connection is evicted before its grace is over. Evict must close the connection without waiting.
func New(capacity int, grace time.Duration, evict func(net.Conn)) *Room {
	return &Room{capacity: capacity, grace: grace, evict: evict, entries: map[net.Conn]*entry{}, byHost: map[string]int{}}
}

// Enter adds a connection. It waits while the room is full of others that are within their grace.
func (r *Room) Enter(conn net.Conn) {
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	for !r.tryEnter(conn, host) {
		time.Sleep(5 * time.Millisecond)
	}
}

func (r *Room) tryEnter(conn net.Conn, host string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entries[conn] != nil {
		return true
	}
	now := time.Now()
	if len(r.waiting) >= r.capacity {
		overdue := r.waiting
		if i := slices.IndexFunc(overdue, func(e *entry) bool { return now.Sub(e.since) < r.grace }); i >= 0 {
			overdue = overdue[:i]
		}
		if len(overdue) == 0 {
			return false
		}
		out := slices.MaxFunc(overdue, func(a, b *entry) int { return r.byHost[a.host] - r.byHost[b.host] })
		r.removeLocked(out.conn)
		r.evict(out.conn)
	}
	e := &entry{conn, host, now}
	r.waiting, r.entries[conn] = append(r.waiting, e), e
	r.byHost[host]++
	return true
}

// Leave takes a connection out, if it is in.
func (r *Room) Leave(conn net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removeLocked(conn)
}

func (r *Room) removeLocked(conn net.Conn) {
	e := r.entries[conn]
	if e == nil {
		return
	}
	i := slices.Index(r.waiting, e)
	r.waiting = slices.Delete(r.waiting, i, i+1)
	delete(r.entries, conn)
	if r.byHost[e.host]--; r.byHost[e.host] == 0 {
		delete(r.byHost, e.host)
	}
}
