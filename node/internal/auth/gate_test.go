package auth

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/password"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// bench is a gate in virtual time, where a hash takes hashTime.
type bench struct {
	*Gate
	t      *testing.T
	store  *store.Store
	hashes atomic.Int64
}

const hashTime = 60 * time.Millisecond

func withGate(t *testing.T, test func(b *bench)) {
	t.Parallel()
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t, store: must(store.Open(dir, store.Options{}))}
		defer b.store.Close()
		b.Gate = New(must(broker.New(b.store, nil)))
		defer b.core.Close()
		b.passwords.matches = func(hash, given string) bool {
			b.hashes.Add(1)
			time.Sleep(hashTime)
			return password.Matches(hash, given)
		}
		test(b)
	})
}

func account(name, secret, role string, vhosts ...string) topology.User {
	sum := sha256.Sum256([]byte("salt" + secret))
	u := topology.User{Name: name, Role: role, PasswordHashes: []string{base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))}}
	for _, vhost := range vhosts {
		u.Permissions = append(u.Permissions, topology.Permission{Vhost: vhost, Read: ".*"})
	}
	return u
}

func (b *bench) setUsers(list ...topology.User) {
	b.store.Update(func(tx *store.Tx) {
		if err := b.SetUsers(tx, list); err != nil {
			b.t.Error(err)
		}
	})
	synctest.Wait()
}

func from(address, name, secret string) Attempt {
	return Attempt{User: name, Password: secret, Vhost: "/", Remote: net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(address), 1))}
}

// expect connects, and returns how long that took in virtual time.
func (b *bench) expect(a Attempt, want error) time.Duration {
	b.t.Helper()
	started := time.Now()
	if _, err := b.Connect(b.t.Context(), a); !errors.Is(err, want) {
		b.t.Errorf("%q from %v: got %v, want %v", a.User, a.Remote, err, want)
	}
	return time.Since(started)
}

func (b *bench) equal(what string, got, want any) {
	b.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		b.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestGuestIsForLoopbackUntilThereAreUsers(t *testing.T) {
	withGate(t, func(b *bench) {
		guestWorks := func(want error) {
			for _, name := range []string{"", guest} {
				page := from("127.0.0.1", name, name)
				page.Foreign = true
				b.expect(page, ErrCredentials)
				b.expect(from("192.0.2.1", name, name), ErrCredentials)
				b.expect(from("::1", name, name), want)
				b.expect(from("::ffff:127.0.0.1", name, name), want)
			}
			b.expect(from("::1", guest, "other"), ErrCredentials)
		}
		guestWorks(nil)
		b.setUsers(account("ann", "right", "", "/"))
		guestWorks(ErrCredentials)
		b.setUsers(account(guest, guest, "", "/"))
		guestWorks(nil)
	})
}

func TestARefusalDoesNotTellWhetherTheNameExists(t *testing.T) {
	withGate(t, func(b *bench) {
		b.setUsers(account("ann", "right", "", "/"), topology.User{Name: "certified"})
		b.expect(from("192.0.2.1", "ann", "right"), nil)
		// The other names are checked against ann's hash, and her password must not open them.
		for name, secret := range map[string]string{"ann": "wrong", "nobody": "right", "certified": "right"} {
			before, started := b.hashes.Load(), time.Now()
			_, err := b.Login(b.t.Context(), from("192.0.2.1", name, secret))
			b.equal(name, []any{err, time.Since(started), b.hashes.Load() - before}, []any{errWrongPassword, failedLoginDelay, 1})
		}
	})
}

func TestGuessesAreSlowedAndLockNobodyOut(t *testing.T) {
	withGate(t, func(b *bench) {
		b.setUsers(account("ann", "right", "", "/"))
		b.expect(from("192.0.2.1", "ann", "right"), nil)
		var guessers sync.WaitGroup
		for i := range 1000 {
			guessers.Go(func() {
				if _, err := b.Login(b.t.Context(), from(fmt.Sprintf("2001:db8::%x", i), "ann", fmt.Sprint(i))); err == nil {
					t.Error("a guess got in")
				}
			})
		}
		synctest.Wait()
		b.equal("ann's wait at another address", b.expect(from("192.0.2.1", "ann", "right"), nil), time.Duration(0))
		guessers.Wait()
		if checked := b.hashes.Load() - 1; checked > int64(maxLoginWait/wrongPasswordDelay)+1 {
			t.Errorf("%d guesses were checked", checked)
		}
		b.equal("ann's wait at the same address, afterwards", b.expect(from("2001:db8::1", "ann", "right"), nil), time.Duration(0))
		b.equal("addresses remembered", len(b.passwords.queues), 0)
	})
}

func TestAFleetCostsOneHash(t *testing.T) {
	withGate(t, func(b *bench) {
		b.waiting.capacity = maxWaiting // whatever the limit on open files
		b.setUsers(account("device", "right", "", "/"))
		for range 2 {
			var fleet sync.WaitGroup
			for i := range 10_000 {
				fleet.Go(func() { b.expect(from(fmt.Sprintf("10.0.%d.%d", i/250, i%250), "device", "right"), nil) })
			}
			fleet.Wait()
			b.setUsers(account("device", "right", "", "/"), account("new", "other", ""))
		}
		if hashes := b.hashes.Load(); hashes > int64(cap(b.passwords.cores)) {
			t.Errorf("%d hashes", hashes)
		}
	})
}

func TestConnectionsFollowTheUsers(t *testing.T) {
	withGate(t, func(b *bench) {
		var closed sync.Map
		connect := func(name, secret string) {
			a := from("127.0.0.1", name, secret)
			a.Close = func(reason string) { closed.Store(name, reason) }
			b.expect(a, nil)
		}
		connect(guest, guest)
		var before []topology.User
		for _, name := range []string{"kept", "removed", "rekeyed", "moved", "demoted"} {
			before = append(before, account(name, "right", "admin", "/"))
		}
		b.setUsers(before...)
		for _, u := range before {
			connect(u.Name, "right")
		}
		b.setUsers(before[0], account("rekeyed", "new", "admin", "/"), account("moved", "right", "admin", "other"), account("demoted", "right", "", "/"))
		for _, c := range b.Connections() {
			_, told := closed.Load(c.User)
			b.equal(c.User+" is closed", told, c.User != "kept")
			if told {
				_, err := c.Client.PurgeQueue("q")
				b.equal("what it may still do", err, "read access to queue 'q' in vhost '/' refused for user '"+c.User+"'")
				c.Client.Close()
			}
		}
		b.equal("listed", len(b.Connections()), 1)
		b.expect(from("127.0.0.1", "rekeyed", "right"), ErrCredentials)
		b.expect(from("127.0.0.1", "moved", "right"), ErrForbidden)
	})
}
