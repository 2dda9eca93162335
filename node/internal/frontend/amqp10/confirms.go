package amqp10

import (
	"sync"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
)

// unconfirmed lists a session's publishes in the order in which its channel numbers them, so that the broker's
// confirms can be told as outcomes. The publisher adds to it before it calls the broker, and the writer takes from it.
type unconfirmed struct {
	mutex     sync.Mutex
	confirmed uint64 // the number of the publish before the first
	list      []publish
}

type publish struct {
	id       uint32
	answered bool // or it needs no answer
	done     bool // the broker has had its say, out of turn
}

func (u *unconfirmed) add(arrivals []arrival) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	for _, d := range arrivals {
		u.list = append(u.list, publish{id: d.id, answered: d.settled})
	}
}

// takeBack removes the latest few, which the broker did not take.
func (u *unconfirmed) takeBack(count int) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.list = u.list[:len(u.list)-count]
}

// answer takes one publish out of turn, and reports whether the client waits for its outcome.
func (u *unconfirmed) answer(number uint64) (id uint32, awaited bool) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	p := &u.list[number-u.confirmed-1]
	id, awaited, p.answered, p.done = p.id, !p.answered, true, true
	// A queue that refuses everything sends no confirm that would clear the list.
	for len(u.list) > 0 && u.list[0].done {
		u.confirmed, u.list = u.confirmed+1, u.list[1:]
	}
	return id, awaited
}

// appendAccepted accepts every publish up to a number that has had no other outcome, with a frame for each run of ids.
func (u *unconfirmed) appendAccepted(dst []byte, channel uint16, through uint64) []byte {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if through <= u.confirmed {
		return dst
	}
	done := u.list[:through-u.confirmed]
	for i := 0; i < len(done); i++ {
		if done[i].answered {
			continue
		}
		run := wire.Disposition{Receiver: true, First: done[i].id, Settled: true, State: wire.State{Outcome: wire.Accepted}}
		// Some clients misread a range that wraps around.
		for i+1 < len(done) && !done[i+1].answered && uint64(done[i+1].id) == uint64(done[i].id)+1 {
			i++
		}
		run.Last = done[i].id
		dst = run.Append(dst, channel)
	}
	u.confirmed, u.list = through, u.list[len(done):]
	return dst
}
