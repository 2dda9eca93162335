package links

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

const (
	bothWays = `across = "*"`
	oneWay   = `from = "edge", to = "hub"`
	quickJob = 2 * time.Millisecond
	// A grant that is repeated while its job is on the way brings another.
	strayJobs = 2
)

// shareJobs runs a test on a federated queue that has a backlog at the edge.
func shareJobs(t *testing.T, direction, queueKeys string, roundTrip time.Duration, backlog int, test func(f *fleet)) {
	t.Parallel()
	simulate(t, fmt.Sprintf(`network = "test"
site = { hub.address = "hub.example:7400", edge = {} }
queue = [{ name = "jobs"%s }]
federation = [{ queue = "jobs", %s }]`, queueKeys, direction), func(f *fleet) {
		f.change(func(c *wan.Conditions) { c.RTT = roundTrip })
		f.start()
		f.await(10*time.Second, "quic")
		f.publishJobs(backlog)
		time.Sleep(10 * roundTrip)
		test(f)
	})
}

func (f *fleet) publishJobs(count int) {
	out := f.channel("edge")
	for range count {
		f.must(out.Publish("", "jobs", false, false, amqp.Publishing{Body: []byte("job")}))
	}
}

// worker does one job at a time.
type worker struct {
	*amqp.Channel
	each, done atomic.Int64
}

func (f *fleet) work(at string, prefetch int, each time.Duration) *worker {
	w := &worker{Channel: f.channel(at)}
	w.each.Store(int64(each))
	f.must(w.Qos(prefetch, 0, false))
	jobs, err := w.Consume("jobs", "", false, false, false, false, nil)
	f.must(err)
	go func() {
		for job := range jobs {
			select {
			case <-time.After(time.Duration(w.each.Load())):
			case <-f.Context().Done():
			}
			if job.Ack(false) == nil {
				w.done.Add(1)
			}
		}
	}()
	return w
}

// busyShare is how much of the next while the worker spends on jobs.
func (w *worker) busyShare(while time.Duration) float64 {
	before := w.done.Load()
	time.Sleep(while)
	return float64((w.done.Load()-before)*w.each.Load()) / float64(while)
}

func (f *fleet) readyJobs(at string) int { return f.sites[at].Status().Queues[0].Ready }

func (f *fleet) mostReadyJobs(at string, while time.Duration) (most int) {
	for range 50 {
		time.Sleep(while / 50)
		most = max(most, f.readyJobs(at))
	}
	return most
}

func TestADistantConsumerIsKeptBusy(t *testing.T) {
	for _, c := range []struct {
		direction       string
		prefetch        int
		roundTrip, each time.Duration
		warmUp          int // round trips
	}{
		{bothWays, 1, 150 * time.Millisecond, quickJob, 14},
		{oneWay, 20, 150 * time.Millisecond, quickJob, 14},
		{bothWays, 1, 600 * time.Millisecond, 20 * time.Millisecond, 14},
		{bothWays, 1, 150 * time.Millisecond, 40 * time.Millisecond, 60}, // so slow that receipts wait
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			shareJobs(t, c.direction, "", c.roundTrip, (c.warmUp+13)*int(c.roundTrip/c.each+1), func(f *fleet) {
				w := f.work("hub", c.prefetch, c.each)
				time.Sleep(time.Duration(c.warmUp) * c.roundTrip)
				share, most := w.busyShare(6*c.roundTrip), f.mostReadyJobs("hub", 4*c.roundTrip)
				if f.Log(share, most); share < 0.8 || most > int(3*c.roundTrip/c.each) {
					f.Errorf("it was busy %.2f of the time, and up to %d jobs waited for it", share, most)
				}
			})
		})
	}
}

func TestSlowJobsAreNotFetchedAhead(t *testing.T) {
	shareJobs(t, bothWays, "", 150*time.Millisecond, 100, func(f *fleet) {
		w := f.work("hub", 1, time.Second)
		if most := f.mostReadyJobs("hub", 20*time.Second); most > strayJobs || w.done.Load() < 15 {
			f.Errorf("%d jobs were done, and up to %d waited", w.done.Load(), most)
		}
	})
}

func TestJobsFetchedAheadAreGivenBack(t *testing.T) {
	const backlog = 1000
	for name, change := range map[string]func(*worker) (kept int64){
		"slows":  func(w *worker) int64 { w.each.Store(int64(time.Hour)); return 1 },
		"leaves": func(w *worker) int64 { _ = w.Close(); return 0 },
	} {
		t.Run(name, func(t *testing.T) {
			shareJobs(t, bothWays, "", 150*time.Millisecond, backlog, func(f *fleet) {
				far := f.work("hub", 1, quickJob)
				f.within(5*time.Second, "jobs wait at the hub", func() bool { return f.readyJobs("hub") > 20 })
				kept, near := change(far), f.work("edge", 1, quickJob)
				f.within(5*time.Second, "the edge does the rest", func() bool {
					return far.done.Load()+near.done.Load() >= backlog-kept && f.readyJobs("hub")+f.readyJobs("edge") == 0
				})
			})
		})
	}
}

func TestJobsThatCannotComeBackAreLeftForLocalConsumers(t *testing.T) {
	shareJobs(t, oneWay, "", 150*time.Millisecond, 300, func(f *fleet) {
		f.work("edge", 1, time.Second)
		f.work("hub", 1, quickJob)
		if most := f.mostReadyJobs("hub", 5*time.Second); most > strayJobs || f.readyJobs("edge") < 250 {
			f.Errorf("up to %d jobs waited at the hub, and the edge has %d", most, f.readyJobs("edge"))
		}
	})
}

func TestFetchingAheadDoesNotOverflowAQueue(t *testing.T) {
	shareJobs(t, bothWays, `, max_length = 40, overflow = "drop-oldest"`, 150*time.Millisecond, 0, func(f *fleet) {
		w, published := f.work("hub", 1, quickJob), 0
		for range 300 {
			count := 40 - f.readyJobs("edge")
			f.publishJobs(count)
			published += count
			time.Sleep(10 * time.Millisecond)
		}
		f.within(10*time.Second, "every job is done", func() bool { return w.done.Load() == int64(published) })
	})
}
