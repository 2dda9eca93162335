package quota

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
)

// MemoryPoll is how often those who wait for memory look again. It is freed outside the lock, where nothing could wake them.
const MemoryPoll = 20 * time.Millisecond

func (q *account) memory() int64 { return q.counts[Memory] + q.writing.Load() }

// AddMemory counts memory that is in use, or with negative bytes freed.
func (v *Vhost) AddMemory(bytes int) {
	v.counts[Memory] += int64(bytes)
	v.node.counts[Memory] += int64(bytes)
}

// outOfMemory reports whether deliveries must pause because the vhost or the node has used up its limit.
// What blocked publishers hold leaves deliveries an eighth of it, since only those may be able to unblock them.
func (v *Vhost) outOfMemory() bool {
	if v.node.memory() < v.calmBytes {
		return false
	}
	over, limit := v.exceeded(Memory, 1)
	if over == nil {
		return false
	}
	v.noteHit(over, Memory)
	return over.blockedBytes == 0 || float64(over.memory()-over.blockedBytes) >= limit/8
}

// AddBlockedMemory says how much of that is held by publishers that wait.
func (v *Vhost) AddBlockedMemory(bytes int) {
	v.blockedBytes += int64(bytes)
	v.node.blockedBytes += int64(bytes)
}

// AddWriting counts memory that a front end has taken and not yet written. It needs no lock.
func (v *Vhost) AddWriting(bytes int64) {
	v.writing.Add(bytes)
	v.node.writing.Add(bytes)
}

// Reserve is AddMemory, unless that would pass a limit. One message that is larger than the limit may go alone.
func (v *Vhost) Reserve(bytes int) error {
	if v.node.memory()+int64(bytes) > v.calmBytes {
		if over, limit := v.exceeded(Memory, int64(bytes)); over != nil && over.memory() > 0 {
			v.noteHit(over, Memory)
			return errs.Newf(errs.OverLimit, "%s has reached its limit of %.0f bytes of memory", v.describe(over), limit)
		}
	}
	v.AddMemory(bytes)
	return nil
}

// MemoryIsTight reports whether the vhost has used half of its memory.
func (v *Vhost) MemoryIsTight() bool {
	return v.node.memory() >= v.calmBytes && float64(v.memory()) >= v.limit(Memory)/2
}
