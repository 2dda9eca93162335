package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"
)

// failoverTopology sends numbered messages each way between a replicated site and a single one. Queues named "kept" are read only at the end.
const failoverTopology = `network = "failover"
site.hq.replicas = { a = %q, b = %q, c = %q }
site.edge = {}
exchange = [{ name = "up", type = "fanout" }, { name = "down", type = "fanout" }]
federation = [{ exchange = "up", from = "edge", to = "hq" }, { exchange = "down", from = "hq", to = "edge" }]
queue = [
  { name = "up-kept", at = "hq", bind = { exchange = "up" } },
  { name = "down-kept", bind = { exchange = "down" } },
  { name = "down-live", at = "hq", bind = { exchange = "down" } },
  { name = "fifo", at = "hq" },
  { name = "counter", at = "hq" },
]`

// cabledReplica is a replica that other processes reach only through its cable.
type cabledReplica struct {
	*testSite
	cable  *cable
	listen string
}

func (r cabledReplica) start() {
	p := ferry(r.t, "run", r.dir, "--amqp", r.amqp, "--http", r.http, "--listen", r.listen).start()
	r.running = p
	r.cable.pid.Store(int64(p.Process.Pid))
}

// leaderFaults each strike a replica, and return what ends the fault.
var leaderFaults = []struct {
	name   string
	strike func(cabledReplica) (heal func())
}{
	{"kill", func(r cabledReplica) func() { r.kill(); return r.start }},
	{"freeze", func(r cabledReplica) func() {
		r.running.signal(syscall.SIGSTOP)
		return func() { r.running.signal(syscall.SIGCONT) }
	}},
	{"cut off", func(r cabledReplica) func() {
		r.cable.cut.Store(true)
		return func() { r.cable.cut.Store(false) }
	}},
	{"wipe", func(r cabledReplica) func() {
		r.kill()
		if err := os.RemoveAll(filepath.Join(r.dir, "data")); err != nil {
			r.t.Fatal(err)
		}
		return r.start
	}},
}

type failoverTest struct {
	t        *testing.T
	replicas []cabledReplica // a, b and c
	edge     *testSite
	hq       []string // the replicas' AMQP addresses
}

func newFailoverTest(t *testing.T) *failoverTest {
	dir, addresses := t.TempDir(), []any{freeAddress(t), freeAddress(t), freeAddress(t)}
	network := &testNetwork{t: t, file: filepath.Join(dir, "failover.toml"), out: filepath.Join(dir, "net")}
	network.write(fmt.Sprintf(failoverTopology, addresses...))
	network.init()
	f := &failoverTest{t: t, edge: network.site("edge")}
	cables := []*cable{{}, {}, {}}
	for i, name := range []string{"hq.a", "hq.b", "hq.c"} {
		r := cabledReplica{network.site(name), cables[i], freeAddress(t)}
		r.cable.others = cables
		r.cable.open(t, addresses[i].(string), r.listen)
		r.start()
		f.replicas, f.hq = append(f.replicas, r), append(f.hq, r.amqp)
	}
	f.edge.start()
	return f
}

// leaderSeenBy returns the leader that a replica names, and how many replicas it says are voting.
func (f *failoverTest) leaderSeenBy(r cabledReplica) (leader, voters int) {
	var status struct {
		Replicas []struct{ Name, Role string }
		Problems []scriptProblem
	}
	if leader = -1; !r.get("/readyz", nil) || !r.get("/api/v1/status", &status) {
		return leader, 0
	}
	f.requireNoAlarm(status.Problems)
	for _, replica := range status.Replicas {
		if replica.Role == "leader" {
			leader = int(replica.Name[0] - 'a')
		}
		if replica.Role == "leader" || replica.Role == "follower" {
			voters++
		}
	}
	return leader, voters
}

func (f *failoverTest) requireNoAlarm(problems []scriptProblem) {
	for _, p := range problems {
		if slices.Contains([]string{"site-cloned", "origin-forked", "messages-lost"}, p.Code) {
			f.t.Fatalf("a failover raised %+v", p)
		}
	}
}

// awaitWhole returns the leader once every replica sees it, and three voters.
func (f *failoverTest) awaitWhole() (leader int) {
	eventually(f.t, "all replicas vote", func() bool {
		leader, _ = f.leaderSeenBy(f.replicas[0])
		return leader >= 0 && !slices.ContainsFunc(f.replicas, func(r cabledReplica) bool {
			seen, voters := f.leaderSeenBy(r)
			return seen != leader || voters != len(f.replicas)
		})
	})
	return leader
}

// failLeaders strikes one leader after another, each time until its successor has confirmed messages.
func (f *failoverTest) failLeaders(rounds int, local *numberedFlow) {
	random := rand.New(rand.NewPCG(*killSeed, 0))
	awaitConfirms := func(bursts int) {
		target := local.progress.Load() + int64(bursts)
		eventually(f.t, "the site confirms", func() bool { return local.progress.Load() >= target })
	}
	for round := range rounds {
		leader, fault := f.awaitWhole(), leaderFaults[round%len(leaderFaults)]
		awaitConfirms(5 + random.IntN(50))
		struck := time.Now()
		heal := fault.strike(f.replicas[leader])
		awaitConfirms(3) // the first may have been on its way
		took := time.Since(struck)
		eventually(f.t, "another replica leads", func() bool {
			successor, _ := f.leaderSeenBy(f.replicas[(leader+1)%len(f.replicas)])
			return successor >= 0 && successor != leader
		})
		heal()
		f.t.Logf("%s %s: confirming again after %v", fault.name, filepath.Base(f.replicas[leader].dir), took.Round(time.Millisecond))
	}
	f.awaitWhole()
}

// TestLeadersFailUnderLoad kills, freezes, cuts off and wipes the leader: once each, or with FERRY_SOAK a hundred times in all.
func TestLeadersFailUnderLoad(t *testing.T) {
	t.Parallel()
	rounds := len(leaderFaults)
	if os.Getenv("FERRY_SOAK") != "" {
		rounds = 100
	}
	f := newFailoverTest(t)
	f.replicas[f.awaitWhole()].ferry("pub", "--queue", "counter", "0").exits(0)

	ctx, cancel := context.WithCancel(t.Context())
	loading, stopLoad := context.WithCancel(ctx)
	var writers, readers sync.WaitGroup
	stopClients := func() {
		cancel()
		writers.Wait()
		readers.Wait()
	}
	defer stopClients()
	defer stopLoad()
	up, down, live := &numberedFlow{exchange: "up"}, &numberedFlow{exchange: "down"}, &reader{}
	queue, increments := &queueClients{history: history{began: time.Now()}}, &history{began: time.Now()}
	writers.Go(func() { up.publish(ctx, loading, []string{f.edge.amqp}) })
	writers.Go(func() { down.publish(ctx, loading, f.hq) })
	readers.Go(func() { live.consume(ctx, f.hq, "down-live") })
	readers.Go(func() { queue.dequeue(ctx, f.hq) })
	for range 3 {
		writers.Go(func() { queue.enqueue(ctx, loading, f.hq) })
		writers.Go(func() { incrementToken(ctx, loading, f.hq, increments) })
	}

	f.failLeaders(rounds, down)
	stopLoad()
	stuck := time.AfterFunc(patience, cancel)
	if writers.Wait(); !stuck.Stop() {
		t.Fatal("a client waits for ever: a confirmed value or the counter is gone")
	}
	// A last value shows that none before it is missing.
	queue.enqueue(ctx, loading, f.hq)

	expect := func(name string, r *reader, flow *numberedFlow) {
		var arrivals []arrival
		eventually(t, name+" gives its last message", func() bool {
			arrivals = r.upTo(len(flow.confirmed) - 1)
			return arrivals != nil
		})
		if err := judge(flow.confirmed, arrivals, r == live); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		t.Logf("%s: %d messages offered, %d deliveries", name, len(flow.confirmed), len(arrivals))
	}
	expect("down-live", live, down)
	for _, kept := range []struct {
		queue string
		at    *testSite
		flow  *numberedFlow
	}{{"up-kept", f.replicas[0].testSite, up}, {"down-kept", f.replicas[1].testSite, down}, {"down-kept", f.edge, down}} {
		// With no acknowledgements, no repeat can be put down to one that was lost.
		r := &reader{}
		deliveries, err := kept.at.connect().Channel.Consume(kept.queue, "", true, false, false, false, nil)
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			for delivery := range deliveries {
				r.note(delivery)
			}
		}()
		expect(kept.queue, r, kept.flow)
	}
	f.edge.await("the edge answers", func(status scriptStatus) bool { f.requireNoAlarm(status.Problems); return true })
	f.edge.ferry("audit").exits(0)

	stopClients()
	if err := queue.check(fifo); err != nil {
		t.Errorf("the queue: %v", err)
	}
	if err := increments.check(counter); err != nil {
		t.Errorf("the counter: %v", err)
	}
	t.Logf("%d operations on the queue, and %d on the counter", len(queue.operations), len(increments.operations))
}
