package socket

import (
	"net"
	"testing"
	"testing/synctest"
	"time"
)

type closable struct {
	net.Conn
	closed chan struct{}
}

func (*closable) RemoteAddr() net.Addr { return &net.TCPAddr{} }

func (c *closable) Close() error {
	close(c.closed)
	return nil
}

func (c *closable) isClosed() bool {
	synctest.Wait()
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

func TestSilentConnectionsMakeWayForANewcomer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		room, start := NewWaitingRoom(LoginGrace), time.Now()
		conns := make([]*closable, roomCapacity()+2)
		for i := range conns {
			conns[i] = &closable{closed: make(chan struct{})}
			if room.Enter(conns[i]); i == 0 {
				room.Leave(conns[i])
			}
		}
		if waited := time.Since(start); waited != LoginGrace || conns[0].isClosed() || !conns[1].isClosed() || conns[2].isClosed() {
			t.Errorf("after %v, the room has not closed just its oldest connection", waited)
		}
	})
}
