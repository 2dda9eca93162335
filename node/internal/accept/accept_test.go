package accept

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

type closable struct {
	net.Conn
	closed chan struct{}
}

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

func TestSilentStrangersMakeWayForANewcomer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lobby, start := NewLobby(Grace), time.Now()
		conns := make([]*closable, lobby.capacity+2)
		for i := range conns {
			conns[i] = &closable{closed: make(chan struct{})}
			if lobby.Enter(conns[i]); i == 0 {
				lobby.Leave(conns[i])
			}
		}
		if waited := time.Since(start); waited != Grace || conns[0].isClosed() || !conns[1].isClosed() || conns[2].isClosed() || len(lobby.places) != lobby.capacity {
			t.Errorf("after %v, the lobby holds %d", waited, len(lobby.places))
		}
	})
}

func TestAWriteThatNobodyReadsEndsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		var watchdog Watchdog
		write := func() error {
			watchdog.Start(near, 1)
			defer watchdog.Stop()
			_, err := near.Write([]byte{1})
			return err
		}
		go func() { _, _ = far.Read(make([]byte, 1)) }()
		if err := write(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		start := time.Now()
		if err := write(); !errors.Is(err, io.ErrClosedPipe) || time.Since(start) != WritePatience {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}
