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
		_ = p.conn.SetDeadline(time.Now().Add(2 * diskPatience))
		p.fails("Blocked")
	})
}
