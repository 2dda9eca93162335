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
	// wrongPasswordDelay is how long a wrong password holds up the next login from its address.
	wrongPasswordDelay = 100 * time.Millisecond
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

	mutex  sync.Mutex
	queues map[netip.Prefix]*loginQueue // only those with a login waiting
}

// loginQueue is the logins of one address.
type loginQueue struct {
	turn    chan struct{}
	members int // under passwords.mutex
	// lastWrong lets many clients with the same outdated password be refused without delaying others at their address.
	lastWrong struct {
		given digest
		among *users
	}
}

func newPasswords() *passwords {
	return &passwords{
		key: []byte(rand.Text()), cores: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
		matches: password.Matches, queues: map[netip.Prefix]*loginQueue{},
	}
}

func (p *passwords) digest(texts ...string) digest {
	mac := hmac.New(sha256.New, p.key)
	mac.Write(message.AppendNames(nil, texts...))
	return digest(mac.Sum(nil))
}

// check returns the user's credential that the password matches.
func (p *passwords) check(ctx context.Context, known *users, a Attempt) (*credential, error) {
	ctx, cancel := context.WithTimeout(ctx, maxLoginWait)
	defer cancel()
	l, leave := p.join(a.source())
	defer leave()
	if err := take(ctx, l.turn); err != nil {
		return nil, err
	}
	defer func() { <-l.turn }()

	own, given := known.credentialsOf(a.User), p.digest(a.User, a.Password)
	if matched := own.verifiedBy(given); matched != nil {
		return matched, nil
	}
	if l.lastWrong.given == given && l.lastWrong.among == known {
		return nil, errWrongPassword
	}
	// From here on the delay applies even if the client hangs up, or it could guess faster by not waiting for the answer.
	started := time.Now()
	err := take(ctx, p.cores)
	if err == nil {
		// Another address may have brought the same password meanwhile.
		matched := own.verifiedBy(given)
		for _, each := range p.toTry(known, a.User) {
			if matched == nil && p.matches(each.hash, a.Password) && len(own) > 0 {
				matched = each
				each.verified.Store(&given)
			}
		}
		if <-p.cores; matched != nil {
			return matched, nil
		}
		l.lastWrong.given, l.lastWrong.among, err = given, known, errWrongPassword
	}
	time.Sleep(wrongPasswordDelay - time.Since(started))
	return nil, err
}

func (all credentials) verifiedBy(given digest) *credential {
	for _, each := range all {
		if verified := each.verified.Load(); verified != nil && hmac.Equal(verified[:], given[:]) {
			return each
		}
	}
	return nil
}

// toTry gives a name with no password the hashes of some user, always the same, so that it takes as long to refuse.
func (p *passwords) toTry(known *users, name string) credentials {
	if own := known.credentialsOf(name); len(own) > 0 || len(known.passwords) == 0 {
		return own
	}
	choice := p.digest(name)
	return known.passwords[binary.BigEndian.Uint64(choice[:])%uint64(len(known.passwords))]
}

func (p *passwords) join(source netip.Prefix) (l *loginQueue, leave func()) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if l = p.queues[source]; l == nil {
		l = &loginQueue{turn: make(chan struct{}, 1)}
		p.queues[source] = l
	}
	l.members++
	return l, func() {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		if l.members--; l.members == 0 {
			delete(p.queues, source)
		}
	}
}

func take(ctx context.Context, slots chan struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return errTooManyLogins
	}
}
