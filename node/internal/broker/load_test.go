package broker

import (
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

const slowRead = 50 * time.Millisecond

type slowReadingFile struct{ store.File }

func (f slowReadingFile) ReadAt(data []byte, at int64) (int, error) {
	time.Sleep(slowRead)
	return f.File.ReadAt(data, at)
}

func TestBacklogOnASlowDiskDelaysNoOtherQueue(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.declare(routing.QueueSpec{Name: "other"})
		sizes := []int{10, 100 << 10, 100 << 10, 400 << 10, 10, 100 << 10}
		for _, size := range sizes {
			s.send(strings.Repeat("x", size))
		}
		s.disk.with(func() { s.disk.slowReads = true })
		sleep(time.Minute + time.Second/2)  // the store lets go of what it wrote
		s.store.Update(func(tx *store.Tx) { // the read that shows the disk to be slow
			first, _ := tx.Next(tx.List("queue/"+s.client.vhost.Queues["q"].StoreName()), 0)
			must(tx.Read(first.Body))
		})
		began := time.Now()
		backlog, other := s.consumer(0, ConsumerSpec{}), s.consumer(0, ConsumerSpec{Queue: "other"})
		s.send("quick", "key", "other")
		equal(t, "deliveries from the other queue", len(other.events()), 1)
		equal(t, "time taken", time.Since(began), 0)

		sleep(time.Duration(len(sizes)) * slowRead)
		events := backlog.events()
		equal(t, "deliveries from the backlog", len(events), len(sizes))
		for i, event := range events {
			equal(t, "size", len(event.Message.Body), sizes[i])
		}
	})
}
