package broker

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/store"
)

// QueueStatus is a queue at one moment.
type QueueStatus struct {
	Vhost, Name string
	Missing     bool // the topology declares it, and a client has deleted it
	TypePending bool // the topology makes it a stream, or no longer one, and it is still in use
	Ready       int
	Waiting     int // arrivals behind a full queue
	Delayed     int
	Unacked     int
	Consumers   int
	Bytes       int64

	Expired, Overflowed, Discarded, Refused, Damaged int64
}

// Queues lists every queue by vhost and name.
func (b *Broker) Queues(*store.Tx) []QueueStatus {
	var all []QueueStatus
	for _, host := range b.vhosts {
		for name, q := range host.queues {
			s := q.Status()
			all = append(all, QueueStatus{
				Vhost: host.name, Name: name, TypePending: q.typePending, Ready: s.Ready, Waiting: s.Waiting,
				Delayed: s.Delayed, Unacked: s.Unacked, Consumers: s.Consumers, Bytes: s.Bytes,
				Expired: s.Counts.Expired, Overflowed: s.Counts.Overflowed, Discarded: s.Counts.Discarded, Refused: s.Counts.Refused, Damaged: s.Counts.Damaged,
			})
		}
		for name, spec := range host.declaredQueues {
			if host.queues[name] == nil && spec.Expires == nil && !spec.AutoDelete {
				all = append(all, QueueStatus{Vhost: host.name, Name: name, Missing: true})
			}
		}
	}
	slices.SortFunc(all, func(a, b QueueStatus) int {
		return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// StarvedDeadLetters counts the dead letters that wait for room on the disk.
func (b *Broker) StarvedDeadLetters(*store.Tx) int64 { return b.engine.StarvedDeadLetters() }
