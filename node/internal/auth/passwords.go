package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/topology/password"
)

const (
	// guessTime is how long a wrong password holds up the next login from its address.
	guessTime = 100 * time.Millisecond
	// maxLoginWait is how long a login waits for its turn before it is told to come back.
	maxLoginWait = 20 * time.Second
)

type digest [sha256.Size]byte

// passwords checks the logins of each address one at a time, in their order of arrival. So an
// address gets ten guesses a second however many connections it opens, takes one core at most,
// and delays no other. Nothing is counted against a name, so nobody can lock its owner out.
type passwords struct {
	key     []byte
	cores   chan struct{} // one is taken for each slow hash
	matches func(hash, password string) bool

	mutex sync.Mutex
	lines map[netip.Prefix]*line // only while someone stands in them
}

// line is the logins of one address.
type line struct {
	turn    chan struct{}
	members int // under passwords.mutex
	// lastWrong lets a fleet with one outdated password be refused at no cost to its neighbours.
	lastWrong struct {
		given digest
		among *users
	}
}

func newPasswords() *passwords {
	return &passwords{
		key: []byte(rand.Text()), cores: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
		matches: password.Matches, lines: map[netip.Prefix]*line{},
	}
}

func (p *passwords) digest(texts ...string) digest {
	mac := hmac.New(sha256.New, p.key)
	mac.Write(message.AppendNames(nil, texts...))
	return digest(mac.Sum(nil))
}

func (p *passwords) check(ctx context.Context, known *users, a Attempt) (*user, error) {
	ctx, cancel := context.WithTimeout(ctx, maxLoginWait)
	defer cancel()
	l, leave := p.join(a.source())
	defer leave()
	if err := take(ctx, l.turn); err != nil {
		return nil, err
	}
	defer func() { <-l.turn }()

	u, given := known.byName[a.User], p.digest(a.User, a.Password)
	if u.provenBy(given) {
		return u, nil
	}
	if l.lastWrong.given == given && l.lastWrong.among == known {
		return nil, errWrongPassword
	}
	// From here a client that hangs up still pays, or it could guess faster by not waiting for the answer.
	started, hash := time.Now(), p.hashFor(known, a.User)
	err := take(ctx, p.cores)
	if err == nil {
		// Another address may have brought the same password meanwhile.
		matched := u.provenBy(given) || p.matches(hash, a.Password) && u != nil && u.hash == hash
		if matched {
			u.proven.Store(&given)
		}
		if <-p.cores; matched {
			return u, nil
		}
		l.lastWrong.given, l.lastWrong.among, err = given, known, errWrongPassword
	}
	time.Sleep(guessTime - time.Since(started))
	return nil, err
}

func (u *user) provenBy(given digest) bool {
	if u == nil {
		return false
	}
	proven := u.proven.Load()
	return proven != nil && hmac.Equal(proven[:], given[:])
}

// hashFor gives a name with no password the hash of some user, always the same, so that it takes as long to refuse.
func (p *passwords) hashFor(known *users, name string) string {
	if u := known.byName[name]; u != nil && u.hash != "" {
		return u.hash
	}
	if len(known.hashes) == 0 {
		return ""
	}
	choice := p.digest(name)
	return known.hashes[binary.BigEndian.Uint64(choice[:])%uint64(len(known.hashes))]
}

func (p *passwords) join(source netip.Prefix) (l *line, leave func()) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if l = p.lines[source]; l == nil {
		l = &line{turn: make(chan struct{}, 1)}
		p.lines[source] = l
	}
	l.members++
	return l, func() {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		if l.members--; l.members == 0 {
			delete(p.lines, source)
		}
	}
}

func take(ctx context.Context, slots chan struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return errCrowded
	}
}
