package disk

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ferrymq/ferry/store"
)

func TestAStoreThatOpensWhileSyncsFailVouchesForNothingUntilTheyWork(t *testing.T) {
	for seed := range uint64(24) {
		withMachine(t, seed, Options{SyncLatency: time.Millisecond}, 4<<10, func(m *machine) {
			random := rand.New(rand.NewPCG(seed, 1))
			if seed > 0 {
				m.boot()
				m.work(random.IntN(60), random)
			}
			if m.disk.FailSyncs(true); seed > 0 {
				m.store.Update(m.step)
				time.Sleep(time.Second)
				m.disk.Crash()
				m.stop()
			}
			if seed%3 == 1 {
				paths := m.disk.Files(".log")
				m.disk.Damage(paths[len(paths)-1], Harm(seed/3)%harms)
			}
			m.options.Disk = m.disk.Mount()
			var err error
			m.store, err = store.Open("data", m.options)
			must(m.t, err)
			var found uint64
			synced := make(chan struct{})
			m.store.Update(func(tx *store.Tx) {
				found = stepsTaken(tx)
				tx.AfterSync(func(*store.Tx) { close(synced) })
			})
			select {
			case <-synced:
				m.t.Fatalf("seed %d: it vouched for what it could not sync", seed)
			case <-time.After(time.Minute):
			}
			if health := m.store.Health(); health.Failing == nil || health.Err != nil {
				m.t.Fatalf("seed %d: health %+v", seed, health)
			}
			m.disk.FailSyncs(false)
			<-synced
			m.disk.PowerCut()
			m.stop()
			if m.confirmed.Store(found); seed%3 != 1 {
				m.boot()
				return
			}
			m.options.Disk = m.disk.Mount()
			m.store, err = store.Open("data", m.options)
			must(m.t, err)
			m.store.Update(func(tx *store.Tx) {
				// The cut can take the end of a copy that stood in for the damaged records, and the store then says so.
				if steps := stepsTaken(tx); steps != found && !tx.Incomplete() {
					m.t.Fatalf("seed %d: the damaged store had %d steps, and now has %d; log:\n%s", seed, found, steps, &m.log)
				}
			})
		})
	}
}

// What such a node finds at the end of its log may be only in the kernel's memory, so no other site may hear of it.
func TestANodeThatStartsWhileSyncsFailPromisesNothing(t *testing.T) {
	for round := range 6 {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			t.Parallel()
			withChain(t, uint64(round), func(c *chain) {
				victim, heals := c.sites()[round%3], round < 3
				c.publish(5)
				c.settle()
				time.Sleep(5 * time.Second)
				victim.disk.FailSyncs(true)
				c.publish(1)
				time.Sleep(time.Second)
				victim.kill()
				victim.boot()
				if time.Sleep(time.Minute); !victim.reports("disk-failing") {
					c.t.Fatalf("the problems are %+v", victim.Status().Problems)
				}
				if heals {
					victim.disk.FailSyncs(false)
					c.publish(5)
					c.settle()
				}
				victim.cutPower()
				victim.disk.FailSyncs(false)
				c.bootAll()
				c.expectFlawless()
			})
		})
	}
}
