package vhosts

import (
	"log/slog"
	"maps"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// open runs a set on the store in a folder, until the returned function is called.
func open(t *testing.T, dir string) (*Set, func()) {
	t.Helper()
	log, err := store.Open(dir, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	set, err := Open(log, slog.New(slog.DiscardHandler), Hooks{})
	if err != nil {
		t.Fatal(err)
	}
	return set, func() {
		log.Update(set.Stop)
		if err := log.Close(); err != nil {
			t.Error(err)
		}
	}
}

func fanOutTo(queues ...routing.QueueSpec) map[string]*routing.Declared {
	declared := &routing.Declared{Queues: queues}
	for _, spec := range queues {
		declared.Bindings = append(declared.Bindings, routing.BindingSpec{Source: "amq.fanout", Target: spec.Name})
	}
	return map[string]*routing.Declared{Default: declared}
}

func publish(tx *store.Tx, set *Set) Outcome {
	m := message.Message{Exchange: "amq.fanout", Persistent: true, Properties: new(props.Properties).Append(nil), Body: []byte("m")}
	r, _ := set.Find(Default).Route(tx, m, tx.Now(), FromClient)
	r.Enter(m.Exchange)
	return set.Commit(tx, r)
}

func TestACommitEntersEveryQueueOrNoneAndOutlastsARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	set, stop := open(t, dir)
	set.store.Update(func(tx *store.Tx) {
		set.Adopt(tx, fanOutTo(routing.QueueSpec{Name: "a", Durable: true}, routing.QueueSpec{Name: "b", Durable: true, MaxLength: new(int64(1)), Overflow: new(routing.RejectNew)}))
		if first, second := publish(tx, set), publish(tx, set); first != Placed || second != Rejected {
			t.Errorf("the outcomes are %v and %v", first, second)
		}
	})
	stop()
	set, stop = open(t, dir)
	defer stop()
	if all := set.Inventory.QueueStatuses(); len(all) != 2 || all[0].Ready != 1 || all[1].Ready != 1 || all[1].Refused != 1 {
		t.Errorf("the queues are %+v", all)
	}
}

func TestATopologyTakesAwayOnlyItsOwnBindingsAndEmptyQueues(t *testing.T) {
	t.Parallel()
	set, stop := open(t, t.TempDir())
	defer stop()
	set.store.Update(func(tx *store.Tx) {
		host, used := set.Find(Default), routing.QueueSpec{Name: "used", Durable: true}
		set.Adopt(tx, fanOutTo(used))
		publish(tx, set)
		set.Adopt(tx, fanOutTo(used, routing.QueueSpec{Name: "empty", Durable: true}, routing.QueueSpec{Name: "bound", Durable: true}))
		host.Bind(tx, routing.BindingSpec{Source: "amq.fanout", Target: "bound"}).ByClient = true
		set.Adopt(tx, nil)
		if left := slices.Sorted(maps.Keys(host.Queues)); !slices.Equal(left, []string{"bound", "used"}) || len(host.Table.Exchanges["amq.fanout"].Outgoing) != 1 {
			t.Errorf("left are %v, and the bindings %v", left, host.Table.Exchanges["amq.fanout"].Outgoing)
		}
	})
}

func TestAPlanMadeWithNoLockIsNotUsedOnceTheTableHasChanged(t *testing.T) {
	t.Parallel()
	set, stop := open(t, t.TempDir())
	defer stop()
	var r Plan
	if err := set.StartPlan(&r, Default, message.Message{Properties: new(props.Properties).Append(nil)}); err != nil {
		t.Fatal(err)
	}
	set.store.Update(func(tx *store.Tx) {
		before := r.Join(tx, 0)
		set.Find(Default).AddQueue(tx, routing.QueueSpec{Name: "q"})
		if after := r.Join(tx, 0); !before || after {
			t.Errorf("it was current before the change: %v; and after: %v", before, after)
		}
	})
}

func TestNoClientKeepsASubscriptionThatIsDeleted(t *testing.T) {
	t.Parallel()
	set, stop := open(t, t.TempDir())
	defer stop()
	set.store.Update(func(tx *store.Tx) {
		host := set.Find(Default)
		owners := []*Owner{host.NewOwner(), host.NewOwner()}
		var q *Queue
		var err error
		for _, each := range owners {
			if q, err = each.Subscribe(tx, routing.SubscriptionSpec{Name: "audit", Exchange: "amq.topic", Topic: "#"}); err != nil || len(each.expected) != 1 {
				t.Errorf("subscribe: %d are expected (%v)", len(each.expected), err)
				return
			}
		}
		if err := owners[0].Unsubscribe(tx, q); err != nil || len(owners[0].expected)+len(owners[1].expected) > 0 {
			t.Errorf("the owners still keep %d and %d (%v)", len(owners[0].expected), len(owners[1].expected), err)
		}
	})
}
