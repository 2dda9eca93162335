// Package replicatest runs a group of replicas in a testing/synctest bubble, with a
// numbered series of messages in place of a broker. It fails the test if a leader ever
// lacks a confirmed message, or has one that is changed or out of order.
package replicatest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/replica"
)

const (
	// List holds the messages, and Key the number of the last.
	List = "queue"
	Key  = "last"

	patience = 3 * time.Minute
)

// Site is a group of replicas under test. Only the test's own goroutine may start and stop them.
type Site struct {
	Network
	Groups map[string]*replica.Group
	// Tick is that of the replicas started from now on.
	Tick time.Duration

	t       *testing.T
	machine func(name string) (dir string, options store.Options)

	mu        sync.Mutex
	members   []string
	leaders   map[string]*store.Store
	term      uint64
	confirmed uint64
	trimmed   uint64
}

// New returns a site with no replica running. machine is called at each start of one.
func New(t *testing.T, members []string, machine func(name string) (dir string, options store.Options)) *Site {
	s := &Site{t: t, machine: machine, members: members, Groups: map[string]*replica.Group{}, leaders: map[string]*store.Store{}}
	t.Cleanup(s.StopAll)
	return s
}

// Start opens replicas.
func (s *Site) Start(names ...string) {
	s.t.Helper()
	for _, name := range names {
		if err := s.TryStart(name); err != nil {
			s.t.Fatal(err)
		}
	}
}

// TryStart is Start for a replica whose disk may fail.
func (s *Site) TryStart(name string) error {
	dir, options := s.machine(name)
	if os.Getenv("FERRY_TEST_LOG") != "" {
		options.Logger = slog.New(slog.NewTextHandler(s.t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})).With("machine", name)
	}
	opened := make(chan *replica.Group, 1)
	g, err := replica.Open(replica.Config{
		Dir: dir, Store: options, Name: name, Members: s.wanted(), Transport: s.Attach(name), Tick: s.Tick,
		Lead: func(ctx context.Context, term uint64, st *store.Store) {
			g := <-opened
			opened <- g
			s.lead(ctx, g, name, term, st)
		},
	})
	if err == nil {
		opened <- g
		s.Groups[name] = g
	}
	return err
}

func (s *Site) wanted() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members
}

func (s *Site) lead(ctx context.Context, g *replica.Group, name string, term uint64, st *store.Store) {
	s.mu.Lock()
	confirmed := s.confirmed
	if term < s.term {
		confirmed = 0 // it has been replaced already, and is yet to hear of it
	}
	s.leaders[name], s.term = st, max(s.term, term)
	g.SetMembers(s.members)
	s.mu.Unlock()
	st.Update(func(tx *store.Tx) {
		if last := lastOf(tx); last < confirmed {
			s.t.Errorf("%s leads in term %d with %d messages, but %d were confirmed", name, term, last, confirmed)
		}
	})
	<-ctx.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.leaders, name)
}

// Stop closes replicas, if they run.
func (s *Site) Stop(names ...string) {
	for _, name := range names {
		if g := s.Groups[name]; g != nil {
			_ = g.Close() // its disk may be gone
			delete(s.Groups, name)
		}
	}
}

// StopAll closes every replica.
func (s *Site) StopAll() { s.Stop(slices.Sorted(maps.Keys(s.Groups))...) }

// SetMembers changes the wanted members.
func (s *Site) SetMembers(names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members = names
	for _, g := range s.Groups {
		g.SetMembers(names)
	}
}

// Await fails the test unless something comes true within minutes.
func (s *Site) Await(what string, done func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			for _, g := range s.Groups {
				s.t.Logf("%+v", g.Status())
			}
			s.t.Fatalf("waited in vain until %s", what)
		}
	}
}

// Leading returns the replica that leads in the latest term and its store, or nil.
func (s *Site) Leading() (string, *store.Store) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, st := range s.leaders {
		if g := s.Groups[name]; g != nil && g.Status().Term == s.term && g.Status().Leader == name {
			return name, st
		}
	}
	return "", nil
}

// Leader waits until there is one.
func (s *Site) Leader() (name string, st *store.Store) {
	s.t.Helper()
	s.Await("there is a leader", func() bool {
		name, st = s.Leading()
		return st != nil
	})
	return name, st
}

func lastOf(tx *store.Tx) uint64 {
	value, _ := tx.Get(Key)
	last, _ := binary.Uvarint(value)
	return last
}

// Body is the content of a message.
func Body(number uint64, size int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "<%08d>", number), size/10+1)[:size]
}

// Send adds messages to a store. The channel is closed if they are confirmed.
func (s *Site) Send(st *store.Store, count, size int) <-chan struct{} {
	done := make(chan struct{})
	st.Update(func(tx *store.Tx) {
		last := lastOf(tx)
		for range count {
			last++
			tx.Append(tx.List(List), store.Entry{Key: last, Born: tx.Now(), Body: tx.Write(Body(last, size))})
		}
		tx.Put(Key, binary.AppendUvarint(nil, last))
		tx.AfterSyncOrStall(func(*store.Tx) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.confirmed = max(s.confirmed, last)
			close(done)
		})
	})
	return done
}

// Publish sends messages to one leader after another until some are confirmed.
func (s *Site) Publish(count, size int) {
	s.t.Helper()
	s.Await("messages are confirmed", func() bool {
		_, st := s.Leading()
		if st == nil {
			return false
		}
		select {
		case <-s.Send(st, count, size):
			return true
		case <-st.Failed():
		case <-time.After(100 * time.Millisecond):
		}
		return false
	})
}

// Trim removes all but the newest messages from a store.
func (s *Site) Trim(st *store.Store, keep uint64) {
	st.Update(func(tx *store.Tx) {
		through := lastOf(tx) - min(keep, lastOf(tx))
		tx.Trim(tx.List(List), through)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.trimmed = max(s.trimmed, through)
	})
}

// Check reads every message of a store. It returns the store's error if that has failed meanwhile.
func (s *Site) Check(st *store.Store) (failure error) {
	s.t.Helper()
	s.mu.Lock()
	confirmed, trimmed := s.confirmed, s.trimmed
	s.mu.Unlock()
	var err error
	st.Update(func(tx *store.Tx) {
		list, last := tx.List(List), lastOf(tx)
		next := last + 1 - uint64(list.Len())
		if last < confirmed || next > trimmed+1 {
			err = fmt.Errorf("it has messages %d to %d, but %d to %d were confirmed and kept", next, last, trimmed+1, confirmed)
		}
		for e, ok := tx.Next(list, 0); ok && err == nil; e, ok = tx.Next(list, e.Key) {
			if data, bad := tx.Read(e.Body); bad != nil || e.Key != next || !bytes.Equal(data, Body(next, e.Body.Size())) {
				err = errors.Join(fmt.Errorf("message %d is wrong, or stands in the place of %d", e.Key, next), bad)
			}
			next++
		}
	})
	if failure = st.Health().Err; failure == nil && err != nil {
		s.t.Fatal(err)
	}
	return failure
}

// Settle waits until the wanted members are the voters, and have all that the leader has.
func (s *Site) Settle() {
	s.t.Helper()
	s.Await("the replicas have settled", func() bool {
		name, _ := s.Leading()
		if name == "" {
			return false
		}
		status := s.Groups[name].Status()
		last, _ := s.Groups[name].Get(Key)
		return status.Settled && slices.Equal(status.Members, s.wanted()) && !slices.ContainsFunc(status.Replicas, func(r replica.ReplicaStatus) bool {
			if r.Role == replica.Unreachable || r.Problem != "" || r.LagBytes > 0 || s.Groups[r.Name] == nil {
				return true
			}
			value, _ := s.Groups[r.Name].Get(Key)
			return !bytes.Equal(value, last)
		})
	})
}

// CheckAll has each replica lead in turn, and checks its store.
func (s *Site) CheckAll() {
	s.t.Helper()
	for _, name := range s.wanted() {
		s.Await(name+" leads with every message", func() bool {
			s.Settle()
			leader, st := s.Leader()
			if leader != name {
				_ = s.Groups[leader].HandOver(context.Background(), name) // it is tried again
			}
			return leader == name && s.Check(st) == nil
		})
	}
}

// Forgive takes a store's last message for the last confirmed one, after a loss that the test intends.
func (s *Site) Forgive(last uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.confirmed = last
}
