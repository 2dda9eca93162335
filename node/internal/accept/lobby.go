package accept

import (
	"container/list"
	"net"
	"sync"
	"time"
)

// Grace is how long a new connection in a full lobby has to say who it is.
const Grace = 2 * time.Second

// Lobby bounds the connections that have yet to say who they are. A newcomer to a full
// lobby takes the place of the oldest, so silent ones cannot keep real clients out.
type Lobby struct {
	capacity int
	grace    time.Duration

	mutex   sync.Mutex
	waiting list.List // of stranger, oldest first
	places  map[net.Conn]*list.Element
}

type stranger struct {
	conn  net.Conn
	since time.Time
}

// NewLobby returns a lobby whose size suits the process's limit on open files.
func NewLobby(grace time.Duration) *Lobby {
	return &Lobby{capacity: min(max(MaxFiles()/40, 16), 2048), grace: grace, places: map[net.Conn]*list.Element{}}
}

// Enter adds a connection. It waits while the lobby is full of others that are within their grace.
func (l *Lobby) Enter(conn net.Conn) {
	for !l.enter(conn) {
		time.Sleep(5 * time.Millisecond)
	}
}

func (l *Lobby) enter(conn net.Conn) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.places[conn] != nil {
		return true
	}
	if l.waiting.Len() >= l.capacity {
		oldest := l.waiting.Front().Value.(stranger)
		if time.Since(oldest.since) < l.grace {
			return false
		}
		l.remove(oldest.conn)
		go oldest.conn.Close() // a TLS goodbye may wait
	}
	l.places[conn] = l.waiting.PushBack(stranger{conn, time.Now()})
	return true
}

// Leave takes a connection out, if it is in.
func (l *Lobby) Leave(conn net.Conn) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.remove(conn)
}

func (l *Lobby) remove(conn net.Conn) {
	if place := l.places[conn]; place != nil {
		l.waiting.Remove(place)
		delete(l.places, conn)
	}
}
