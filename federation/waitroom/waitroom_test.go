package waitroom

import (
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

type fakeConn struct {
	net.Conn
	host byte
}

func (c *fakeConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, c.host)} }

func TestAFullRoomEvictsTheBusiestHostsOldestAfterItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var evicted []net.Conn
		room := New(3, time.Second, func(conn net.Conn) { evicted = append(evicted, conn) })
		conns := []net.Conn{&fakeConn{host: 1}, &fakeConn{host: 2}, &fakeConn{host: 2}, &fakeConn{host: 3}}
		began := time.Now()
		for _, conn := range conns {
			room.Enter(conn)
		}
		room.Leave(conns[0])
		room.Enter(&fakeConn{host: 4})
		if !slices.Equal(evicted, conns[1:2]) || time.Since(began) != time.Second {
			t.Errorf("evicted %v after %s", evicted, time.Since(began))
		}
	})
}
