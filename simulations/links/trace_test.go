package links

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// In chain, edge reaches far through hub, and shovels lead on from there and back to the hub.
const chain = `network = "test"
site = { edge = {}, hub = { address = "hub.example:7400" }, far = {} }
exchange = [{ name = "events", type = "topic" }]
federation = [{ name = "out", exchange = "events", from = "edge", to = ["hub", "far"], where = "size IS NULL OR size < 10" }]
queue = [
  { name = "seen", at = "far", bind = [{ exchange = "events", key = "door.*" }] },
  { name = "pass", at = "far", bind = [{ exchange = "events", key = "pay.*" }] },
  { name = "kept", at = "far" }, { name = "ledger", at = "hub", bind = [{ exchange = "events", key = "ledger.*" }] },
]
shovel = [
  { name = "within", from = { site = "far", queue = "pass" }, to = { site = "far", queue = "kept" } },
  { name = "back", from = { site = "far", queue = "kept" }, to = { site = "hub", queue = "ledger" } },
]
`

var door = node.Probe{Exchange: "events", Key: "door.open", To: "far"}

// trace gives the outcome, and a line that sums it up.
func (f *fleet) trace(p node.Probe, wait time.Duration) (node.Trace, string) {
	ctx, cancel := context.WithTimeout(f.Context(), wait)
	defer cancel()
	trace, err := f.sites["edge"].Trace(ctx, p)
	if err != nil {
		f.Error(err)
	}
	var steps []string
	for _, hop := range trace.Hops {
		step := fmt.Sprint(hop.Site, " ", hop.State, " ", hop.Lane, " ", hop.Why, " ", hop.Refusal)
		if hop.Ahead > 0 {
			step += fmt.Sprint(" ", hop.Ahead)
		}
		for _, q := range hop.Queues {
			step += fmt.Sprint(" ", q.Name, "=", q.Ready)
		}
		steps = append(steps, strings.Join(strings.Fields(step), " "))
	}
	return trace, fmt.Sprint(trace.Reached, ": ", strings.Join(steps, ", "))
}

func (f *fleet) expectTrace(p node.Probe, wait time.Duration, want string) node.Trace {
	f.Helper()
	trace, got := f.trace(p, wait)
	if got != want {
		f.Fatalf("got  %s\nwant %s", got, want)
	}
	return trace
}

func (f *fleet) startChain() {
	f.start()
	f.within(time.Minute, "the edge reaches far", func() bool { return f.sites["edge"].Status().Sites[1].State == "alive" })
}

func (f *fleet) publishDoors(count, size int) {
	out := f.channel("edge")
	for i := range count {
		f.must(out.Publish("events", "door.open", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: noise(i, size)}))
	}
	time.Sleep(100 * time.Millisecond)
}

func TestATraceTimesEachHopAndLeavesNoMark(t *testing.T) {
	t.Parallel()
	for name, conditions := range map[string]func(*wan.Conditions){"quic": func(*wan.Conditions) {}, "tcp": blockUDP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, chain, func(f *fleet) {
				f.change(conditions)
				f.around("edge", func(c *wan.Conditions) { c.RTT = 200 * time.Millisecond })
				f.around("far", func(c *wan.Conditions) { c.RTT = 60 * time.Millisecond })
				f.startChain()
				time.Sleep(time.Minute)
				hops := f.expectTrace(door, time.Second, "true: edge routed, edge passed out, hub passed out, far routed seen=0").Hops
				if math.Abs(hops[1].LinkMillis-100) > 15 || math.Abs(hops[2].LinkMillis-30) > 15 || math.Abs(hops[3].ElapsedMillis-130) > 25 {
					f.Errorf("links of 100 and 30 ms gave %+v", hops)
				}
				f.expectTrace(node.Probe{Exchange: "events", Key: "pay.card"}, time.Second, "true: edge routed, edge passed out, hub passed out, "+
					"far routed pass=0, far passed within, far routed kept=0, far passed back, hub routed ledger=0, edge passed out, hub routed")
				f.expectTrace(node.Probe{Exchange: "events", Key: "other", To: "hub"}, time.Second, "false: edge routed, edge passed out, hub routed")
				f.expectTrace(node.Probe{Exchange: "events", Key: "door.open", Headers: map[string]any{"size": int64(12)}}, time.Second, "false: edge routed")
				for name, s := range f.sites {
					status := s.Status()
					if len(status.Backlogs)+len(status.Relayed)+len(status.Arrivals) > 0 || status.Unrouted+status.Parked+status.Links[0].SentMessages > 0 {
						f.Errorf("%s has counted a probe: %+v", name, status)
					}
					for _, q := range status.Queues {
						if q.Ready > 0 {
							f.Errorf("a probe entered %+v", q)
						}
					}
				}
			})
		})
	}
}

func TestATraceSaysWhereItWaitsAndWhy(t *testing.T) {
	t.Parallel()
	simulate(t, chain, func(f *fleet) {
		f.startChain()
		f.must(f.sites["far"].PauseLink(f.Context(), "hub", time.Hour))
		f.publishDoors(7, 10)
		waited := f.expectTrace(door, 5*time.Second, "false: edge routed, edge passed out, hub waiting out link-paused 7").Hops[2].HeldMillis
		if waited < 4500 || waited > 5000 {
			f.Errorf("it waited %v ms of 5 s", waited)
		}

		heal := f.around("edge", cut)
		time.Sleep(time.Minute)
		f.must(f.sites["hub"].ResumeLink(f.Context(), "far"))
		f.publishDoors(3, 10)
		f.expectTrace(door, time.Second, "false: edge routed, edge waiting out link-down 10") // seven are at the relay, and not acknowledged
		time.AfterFunc(5*time.Second, heal)
		f.expectTrace(door, 30*time.Second, "true: edge routed, edge passed out, hub passed out, far routed seen=10")

		// The probe is sent into a cut that nobody has noticed, and again on the next connection.
		heal = f.around("edge", cut)
		f.expectTrace(door, time.Second, "false: edge routed, edge sent out")
		time.AfterFunc(20*time.Second, heal)
		f.expectTrace(door, 40*time.Second, "true: edge routed, edge passed out, hub passed out, far routed seen=10")
	})
}

func TestAProbeStaysBehindTheBacklog(t *testing.T) {
	t.Parallel()
	simulate(t, chain, func(f *fleet) {
		f.startChain()
		f.must(f.sites["edge"].CapLink(f.Context(), "hub", 80_000, time.Hour))
		f.publishDoors(50, 2000)
		if trace, got := f.trace(door, time.Second); trace.Complete || trace.Hops[1].Why != "backlog" || trace.Hops[1].Ahead < 40 {
			f.Errorf("a second into ten: %s", got)
		}
		trace := f.expectTrace(door, 30*time.Second, "true: edge routed, edge passed out, hub passed out, far routed seen=50")
		if held := trace.Hops[1].HeldMillis; held < 8000 || held > 11000 {
			f.Errorf("it was held %v ms, behind nine seconds of messages", held)
		}
	})
}

func TestATraceShowsWhatWouldBeParked(t *testing.T) {
	t.Parallel()
	simulate(t, chain, func(f *fleet) {
		f.startChain()
		_, err := f.channel("hub").QueueDelete("ledger", false, false, false)
		f.must(err)
		trace, got := f.trace(node.Probe{Exchange: "events", Key: "pay.card"}, time.Second)
		if trace.Reached || !trace.Complete || !strings.Contains(got, `hub refused there is no queue "ledger"`) || f.sites["hub"].Status().Parked > 0 {
			f.Error(got)
		}
	})
}

func TestATraceFollowsWorkToItsConsumerAndShowsAFullQueue(t *testing.T) {
	t.Parallel()
	simulate(t, `network = "test"
site = { edge = {}, hub = { address = "hub.example:7400" } }
queue = [{ name = "jobs" }, { name = "out", at = "edge" }, { name = "tiny", at = "hub", max_length = 1, overflow = "reject" }]
federation = [{ name = "share", queue = "jobs", across = "*" }]
shovel = [{ name = "on", from = { site = "edge", queue = "out" }, to = { site = "hub", queue = "tiny" } }]
`, func(f *fleet) {
		f.start()
		f.await(time.Minute, "quic")
		f.expectTrace(node.Probe{Queue: "jobs"}, time.Second, "true: edge routed jobs=0")
		_, err := f.channel("hub").Consume("jobs", "", true, false, false, false, nil)
		f.must(err)
		f.must(f.channel("edge").Publish("", "out", false, false, amqp.Publishing{}))
		time.Sleep(5 * time.Second)
		if _, got := f.trace(node.Probe{Queue: "jobs"}, time.Second); !strings.HasPrefix(got, "true") || !strings.HasSuffix(got, "hub routed jobs=0") {
			f.Error(got)
		}
		if !f.expectTrace(node.Probe{Queue: "out"}, time.Second, "true: edge routed out=0, edge passed on, hub routed tiny=1").Hops[2].Queues[0].Full {
			f.Error("the queue is not shown as full")
		}
	})
}
