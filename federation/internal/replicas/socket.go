package replicas

import (
	"bufio"
	"net"
	"sync/atomic"
)

// batchBytes is how much of Raft's traffic shares one system call. TLS alone makes one for each record of 16 KiB.
const batchBytes = 256 << 10

// batchingSocket is what lies under a connection's TLS. It passes everything straight through until it is given a
// reader, or told to hold. Like TLS, which orders the calls, it has one reader and one writer at a time.
type batchingSocket struct {
	net.Conn
	reader  *bufio.Reader
	holding atomic.Bool // more records follow at once
	held    []byte
}

func (s *batchingSocket) Read(into []byte) (int, error) {
	if s.reader != nil {
		return s.reader.Read(into)
	}
	return s.Conn.Read(into)
}

func (s *batchingSocket) Write(record []byte) (int, error) {
	holding := s.holding.Load()
	if !holding && len(s.held) == 0 {
		return s.Conn.Write(record)
	}
	if s.held = append(s.held, record...); holding && len(s.held) < batchBytes {
		return len(record), nil
	}
	_, err := s.Conn.Write(s.held)
	if s.held = s.held[:0]; err != nil {
		return 0, err
	}
	return len(record), nil
}

// maxRecordBytes is the most that TLS puts in one record.
const maxRecordBytes = 16 << 10

// Write sends the records of a large write together, if the connection is Raft's. Passed clients are too many for such buffers.
func (c *Conn) Write(data []byte) (written int, err error) {
	if len(data) > maxRecordBytes && c.Purpose == ForRaft {
		c.socket.holding.Store(true)
		written, err = c.Conn.Write(data[:(len(data)-1)/maxRecordBytes*maxRecordBytes])
		if c.socket.holding.Store(false); err != nil {
			return written, err
		}
	}
	last, err := c.Conn.Write(data[written:])
	return written + last, err
}

// Read starts reading ahead once a connection of Raft's proves to carry much.
func (c *Conn) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	if n == maxRecordBytes && c.socket.reader == nil && c.Purpose == ForRaft {
		c.socket.reader = bufio.NewReaderSize(c.socket.Conn, batchBytes)
	}
	return n, err
}
