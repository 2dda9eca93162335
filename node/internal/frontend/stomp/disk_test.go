package stomp

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/store"
)

type fillableDisk struct {
	store.Disk
	full atomic.Bool
}

func (d *fillableDisk) Space(string) (free, total int64, err error) {
	if total = 1 << 40; !d.full.Load() {
		free = total
	}
	return free, total, nil
}

func TestASenderThatTheDiskBlocksIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		s.stop()
		disk := &fillableDisk{Disk: s.disk.Disk}
		disk.full.Store(true)
		s.disk.Disk = disk
		s.open()
		p := s.connect()
		p.send(sends("/topic/a", "one")...)
		_ = p.conn.SetDeadline(time.Now().Add(2 * diskTimeout))
		p.fails("Blocked")
	})
}

func TestASenderThatTheDiskBlocksCanStillAcknowledge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		s.connect().do("SEND|destination:/queue/out", "SEND|destination:/queue/in||work")
		s.stop()
		disk := &fillableDisk{Disk: s.disk.Disk}
		disk.full.Store(true)
		s.disk.Disk = disk
		s.open()
		p := s.connect()
		p.do("SUBSCRIBE|id:1|destination:/queue/in|ack:client")
		p.send("SEND|destination:/queue/out|receipt:1", "ACK|id:"+p.hears("work")[0])
		s.holds(0, 1)
		disk.full.Store(false)
		p.expect("RECEIPT", "receipt-id:1")
		s.holds(0, 2)
	})
}
