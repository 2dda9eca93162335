package auth

import (
	"slices"
	"sync/atomic"
	"testing"
)

func TestBothPasswordsWorkDuringARotation(t *testing.T) {
	withGate(t, func(b *bench) {
		before, after := account("ann", "old", "", "/"), account("ann", "new", "", "/")
		during := after
		during.PasswordHashes = slices.Concat(after.PasswordHashes, before.PasswordHashes)
		connect := func(secret string) (closed *atomic.Bool) {
			closed = new(atomic.Bool)
			a := from("192.0.2.1", "ann", secret)
			a.Close = func(string) { closed.Store(true) }
			b.expect(a, nil)
			return closed
		}
		b.setUsers(before)
		early := connect("old")
		b.setUsers(during)
		late, moved := connect("old"), connect("new")
		b.expect(from("192.0.2.1", "ann", "neither"), ErrCredentials)
		b.expect(from("192.0.2.1", "nobody", "new"), ErrCredentials)
		b.equal("closed during the rotation", []bool{early.Load(), late.Load(), moved.Load()}, "[false false false]")
		b.setUsers(after)
		b.equal("closed after it", []bool{early.Load(), late.Load(), moved.Load()}, "[true true false]")
		b.expect(from("192.0.2.1", "ann", "old"), ErrCredentials)
	})
}
