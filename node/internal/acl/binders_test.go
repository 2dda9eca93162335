package acl

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

func TestABindingClosesItsQueueToAMakerWhoMayNoLongerReadItsSource(t *testing.T) {
	t.Parallel()
	log, err := store.Open(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	var binders Binders
	set, err := vhosts.Open(log, slog.New(slog.DiscardHandler), vhosts.Hooks{Disowned: binders.Forget})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Update(set.Stop)
	host := set.Find(vhosts.Default)
	permits := func(user, _ string, _ []byte) Permit {
		return Permit{User: user, Allows: func(_ Access, name string) bool { return name != "amq.topic" }}
	}
	mayRead := func(all *Binders, user string) bool {
		return all.Rights(host, permits(user, "", nil)).MayRead("q") == nil
	}
	log.Update(func(tx *store.Tx) {
		host.AddQueue(tx, routing.QueueSpec{Name: "q", Durable: true})
		made := host.Bind(tx, routing.BindingSpec{Source: "amq.topic", Target: "q", Key: "#"})
		binders.Note(tx, host, made, "ann")
		var loaded Binders
		if err := loaded.Load(tx, set); err != nil || mayRead(&binders, "ann") || mayRead(&loaded, "ann") || !mayRead(&binders, "bob") {
			t.Errorf("the queue is not closed to the binding's maker alone: %v", err)
		}
		want := []Leak{{Vhost: vhosts.Default, User: "ann", Source: "amq.topic", Target: "q"}}
		if got := binders.Leaks(tx, func(string) bool { return true }, permits); !slices.Equal(got, want) {
			t.Errorf("the leaks are %+v", got)
		}
		if host.Unbind(tx, made); !mayRead(&binders, "ann") || len(tx.Keys(binderPrefix)) > 0 {
			t.Error("the binding is remembered after it has gone")
		}
	})
}
