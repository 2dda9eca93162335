package transport

import (
	"slices"
	"sync"
)

// A certificate never expires, so even a revoked site can finish any number of handshakes.
// These bound the connections of one key that have yet to say what they are for.
const (
	maxUngreeted = 8
	// maxUnjoined is well above the stripes that a site dials at once.
	maxUnjoined = 32
)

// pendingConns holds such connections.
type pendingConns struct {
	mu    sync.Mutex
	byKey map[string][]*Conn // the oldest first
}

// enter closes the key's oldest connection if it has too many, since that is the likeliest to be dead.
func (u *pendingConns) enter(c *Conn, limit int) (leave func()) {
	key := string(c.Key)
	if c.Request != nil {
		key = string(c.Request.InvitationKey()) // its holder can make any number of keys
	}
	var oldest *Conn
	u.mu.Lock()
	if u.byKey == nil {
		u.byKey = map[string][]*Conn{}
	}
	if u.byKey[key] = append(u.byKey[key], c); len(u.byKey[key]) > limit {
		oldest = u.byKey[key][0]
		u.byKey[key] = slices.Delete(u.byKey[key], 0, 1)
	}
	u.mu.Unlock()
	if oldest != nil {
		oldest.Close(Replaced, "this site has made too many connections at once")
	}
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.byKey[key] = slices.DeleteFunc(u.byKey[key], func(other *Conn) bool { return other == c }); len(u.byKey[key]) == 0 {
			delete(u.byKey, key)
		}
	}
}

// AwaitHello counts an accepted connection against its key's limit, until done is called.
func (e *Endpoint) AwaitHello(c *Conn) (done func()) { return e.ungreeted.enter(c, maxUngreeted) }
