package auth

import (
	"container/list"
	"context"
	"net/netip"
	"sync"

	"github.com/ferrymq/ferry/node/internal/socket"
)

const (
	minWaiting = 128
	maxWaiting = 16_384
)

var errCrowded = Refuse(ErrLimit, "too many logins are waiting; try again")

// waitingRoom bounds the logins that wait: for a hash, for an issuer's keys, or to be refused.
// When it is full, the address with the most makes way, so a flood keeps no other address out.
type waitingRoom struct {
	capacity int

	mutex    sync.Mutex
	count    int
	bySource map[netip.Prefix]*list.List // of context.CancelFunc, oldest first
	longest  netip.Prefix                // as of the latest arrivals, which a flood keeps making
}

func newWaitingRoom() *waitingRoom {
	return &waitingRoom{capacity: min(max(socket.MaxFiles()/16, minWaiting), maxWaiting), bySource: map[netip.Prefix]*list.List{}}
}

// during runs wait, with a context that ends if its place goes to another. Without a place, it refuses.
func (w *waitingRoom) during(ctx context.Context, source netip.Prefix, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	place := w.enter(source, cancel)
	if place == nil {
		return errCrowded
	}
	defer func() {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		w.remove(source, place)
	}()
	return wait(ctx)
}

func (w *waitingRoom) enter(source netip.Prefix, cancel context.CancelFunc) *list.Element {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.length(source) >= w.length(w.longest) {
		w.longest = source
	}
	if w.count >= w.capacity {
		if w.length(w.longest) <= w.length(source)+1 {
			return nil
		}
		newest := w.bySource[w.longest].Back()
		newest.Value.(context.CancelFunc)()
		w.remove(w.longest, newest)
	}
	if w.bySource[source] == nil {
		w.bySource[source] = list.New()
	}
	w.count++
	return w.bySource[source].PushBack(cancel)
}

func (w *waitingRoom) length(source netip.Prefix) int {
	if places := w.bySource[source]; places != nil {
		return places.Len()
	}
	return 0
}

// remove does nothing the second time.
func (w *waitingRoom) remove(source netip.Prefix, place *list.Element) {
	if place.Value == nil {
		return
	}
	w.bySource[source].Remove(place)
	place.Value = nil
	if w.count--; w.length(source) == 0 {
		delete(w.bySource, source)
	}
}
