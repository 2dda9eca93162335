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

var errTooManyLogins = Refuse(ErrLimit, "too many logins are waiting; try again")

// pendingLogins bounds the logins that wait: for a hash, for an issuer's keys, or to be refused.
// When it is full, a login from the address with the most is evicted, so a flood keeps no other address out.
type pendingLogins struct {
	capacity int

	mutex    sync.Mutex
	count    int
	bySource map[netip.Prefix]*list.List // of context.CancelFunc, oldest first
	longest  netip.Prefix                // as of the latest arrivals, which a flood keeps making
}

func newPendingLogins() *pendingLogins {
	return &pendingLogins{capacity: min(max(socket.MaxFiles()/16, minWaiting), maxWaiting), bySource: map[netip.Prefix]*list.List{}}
}

// during runs wait, with a context that ends if the login is evicted. It refuses a login for which there is no room.
func (w *pendingLogins) during(ctx context.Context, source netip.Prefix, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	place := w.enter(source, cancel)
	if place == nil {
		return errTooManyLogins
	}
	defer func() {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		w.removeLocked(source, place)
	}()
	return wait(ctx)
}

func (w *pendingLogins) enter(source netip.Prefix, cancel context.CancelFunc) *list.Element {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.lengthLocked(source) >= w.lengthLocked(w.longest) {
		w.longest = source
	}
	if w.count >= w.capacity {
		if w.lengthLocked(w.longest) <= w.lengthLocked(source)+1 {
			return nil
		}
		newest := w.bySource[w.longest].Back()
		newest.Value.(context.CancelFunc)()
		w.removeLocked(w.longest, newest)
	}
	if w.bySource[source] == nil {
		w.bySource[source] = list.New()
	}
	w.count++
	return w.bySource[source].PushBack(cancel)
}

func (w *pendingLogins) lengthLocked(source netip.Prefix) int {
	if places := w.bySource[source]; places != nil {
		return places.Len()
	}
	return 0
}

// removeLocked does nothing the second time.
func (w *pendingLogins) removeLocked(source netip.Prefix, place *list.Element) {
	if place.Value == nil {
		return
	}
	w.bySource[source].Remove(place)
	place.Value = nil
	if w.count--; w.lengthLocked(source) == 0 {
		delete(w.bySource, source)
	}
}
