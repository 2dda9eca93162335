// Package socket has the limits that apply to the connections of every client listener, HTTP included:
// how many files may be open, how many clients may be waiting to log in, and how long a write may take.
package socket

import (
	"net"
	"time"

	"github.com/ferrymq/ferry/federation/waitroom"
)

const (
	// LoginGrace is how long a new connection in a full waiting room has to send its credentials.
	LoginGrace = 2 * time.Second
	// StallTimeout is how long a client may leave a write unread, or a large message unfinished.
	StallTimeout = 2 * time.Minute

	slowBytesPerSecond = 16 << 10
	// manyFiles stands for no limit on open files.
	manyFiles = 1 << 20
)

// WriteTimeout is how long a write of so many bytes may take.
func WriteTimeout(bytes int) time.Duration {
	return StallTimeout + time.Duration(bytes/slowBytesPerSecond)*time.Second
}

// NewWaitingRoom returns a room whose size suits the process's limit on open files.
func NewWaitingRoom(grace time.Duration) *waitroom.Room {
	// Closing a TLS connection writes to it, which may block.
	return waitroom.New(roomCapacity(), grace, func(conn net.Conn) { go conn.Close() })
}

func roomCapacity() int { return min(max(MaxFiles()/40, 16), 2048) }
