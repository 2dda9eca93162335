package stomp

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// worker holds all of queue "in", which has filled the node's part of the disk.
func worker(s *site) (p *peer, ids []string) {
	p = s.connect()
	body := strings.Repeat("x", 10_000)
	p.do("SEND|destination:/queue/out|persistent:false||0")
	for range 3 {
		p.do("SEND|destination:/queue/in||" + body)
	}
	p.do("SUBSCRIBE|id:1|destination:/queue/in|ack:client-individual")
	ids = p.hears(body, body, body)
	s.limitDisk(5000)
	return p, ids
}

func (s *site) limitDisk(bytes float64) {
	s.store.Update(func(tx *store.Tx) {
		s.core.SetLimits(tx, quota.Limits{}, func(string) quota.Limits { return quota.Limits{quota.Disk: bytes} })
	})
}

func (s *site) holds(in, out int) {
	s.t.Helper()
	synctest.Wait()
	equal(s.t, s.queues(), map[string]int{"in": in, "out": out})
}

func TestASenderThatAwaitsReceiptsCanDrainTheDiskThatBlocksIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		p, ids := worker(s)
		p.send("SEND|destination:/queue/out|receipt:1||1", "ACK|id:"+ids[0])
		s.holds(2, 1)
		p.send("SEND|destination:/queue/out||2", "SEND|destination:/queue/out|receipt:3||3", "NACK|requeue:false|id:"+ids[1])
		s.holds(1, 1)
		p.send("ACK|id:" + ids[2])
		p.expect("RECEIPT", "receipt-id:1")
		p.expect("RECEIPT", "receipt-id:3")
		p.do("SUBSCRIBE|id:2|destination:/queue/out")
		p.hears("0", "1", "2", "3")
	})
}

func TestAnAckWaitsBehindASendThatHasNoReceipt(t *testing.T) {
	for earlier := range 2 {
		synctest.Test(t, func(t *testing.T) {
			s := startInBubble(t)
			p, ids := worker(s)
			go func() { _, _ = io.Copy(io.Discard, p.conn) }()
			for range earlier {
				p.send("SEND|destination:/queue/out|receipt:1")
			}
			p.send("SEND|destination:/queue/out", "ACK|id:"+ids[0])
			s.holds(3, 1)
			s.limitDisk(0)
			s.holds(2, 2+earlier)
		})
	}
}

func TestLittleIsReadBehindABlockedSendAndNoneOfItIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		p, _ := worker(s)
		frame, sent := wire("SEND|destination:/queue/out|receipt:r||"+strings.Repeat("x", 1000)), 0
		_ = p.conn.SetWriteDeadline(time.Now().Add(time.Second))
		for ; sent < 1000; sent++ {
			if _, err := io.WriteString(p.conn, frame); err != nil {
				break
			}
		}
		if sent > 150 {
			t.Errorf("%d messages were read", sent)
		}
		go func() { _, _ = io.Copy(io.Discard, p.conn) }()
		s.limitDisk(0)
		s.holds(3, 1+sent)
	})
}

func TestAFaultBehindABlockedSendComesInItsTurn(t *testing.T) {
	for cause, frame := range map[string]string{"not_found": "SEND|destination:/amq/queue/missing|receipt:bad", "Message not found": "ACK|id:ID"} {
		synctest.Test(t, func(t *testing.T) {
			s := startInBubble(t)
			p, ids := worker(s)
			p.send("SEND|destination:/queue/out|receipt:1", "ACK|id:"+ids[0])
			p.send("SEND|destination:/queue/out|receipt:2")
			p.send(strings.Replace(frame, "ID", ids[0], 1), "SEND|destination:/queue/out|receipt:3")
			synctest.Wait()
			s.limitDisk(0)
			p.expect("RECEIPT", "receipt-id:1")
			p.expect("RECEIPT", "receipt-id:2")
			p.fails(cause)
			s.holds(2, 3)
		})
	}
}

func TestAFailedHeartbeatDoesNotDropABlockedSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		worker(s)
		p := s.connect("heart-beat:0,1000")
		p.send("SEND|destination:/queue/out|receipt:1||1", "SEND|destination:/queue/out|receipt:2||2")
		_ = p.conn.Close()
		time.Sleep(5 * time.Second)
		s.limitDisk(0)
		s.holds(3, 3)
	})
}
