package broker

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// BenchmarkScale gives the time for one item of a job, at two sizes a factor of ten apart. Each job is timed on a new broker.
func BenchmarkScale(b *testing.B) {
	for _, kind := range []struct {
		name string
		size int
		job  func(j *scaleJob, size int)
	}{
		{"fan-out", 20_000, (*scaleJob).fanOut},
		{"workers", 20_000, (*scaleJob).workers},
		{"add-queues", 50_000, func(j *scaleJob, size int) { j.time(size, j.declare) }},
		{"remove-queues", 50_000, func(j *scaleJob, size int) {
			j.each(size, j.declare)
			j.time(size, func(name string) { must(j.client.DeleteQueue(name, false, false)) })
		}},
		{"add-bindings", 100_000, func(j *scaleJob, size int) { j.time(size, j.bind) }},
		{"remove-bindings", 100_000, func(j *scaleJob, size int) {
			j.each(size, j.bind)
			j.time(size, func(key string) {
				j.ok(j.client.Unbind(routing.BindingSpec{Source: "amq.fanout", Target: "q", Key: key}))
			})
		}},
		{"add-consumers", 50_000, func(j *scaleJob, size int) { j.time(size, j.consume) }},
		{"remove-consumers", 50_000, func(j *scaleJob, size int) {
			j.each(size, j.consume)
			j.time(size, j.Cancel)
		}},
		{"add-subscriptions", 10_000, func(j *scaleJob, size int) { j.time(size, j.subscribe) }},
		{"remove-subscriptions", 10_000, func(j *scaleJob, size int) {
			j.each(size, j.subscribe)
			j.time(size, func(name string) { j.ok(j.client.Unsubscribe(name)) })
		}},
	} {
		for _, size := range []int{kind.size / 10, kind.size} {
			b.Run(fmt.Sprintf("%s/%d", kind.name, size), func(b *testing.B) {
				j := &scaleJob{b: b}
				for b.Loop() {
					j.run(func() { kind.job(j, size) })
				}
				b.ReportMetric(float64(j.took.Nanoseconds())/float64(j.items), "ns/op")
			})
		}
	}
}

// scaleJob is a channel of a broker whose disk never syncs, so that the time is the broker's own.
type scaleJob struct {
	*Channel
	b     *testing.B
	took  time.Duration
	items int
}

func (j *scaleJob) ok(err error) {
	if err != nil {
		j.b.Fatal(err)
	}
}

func (j *scaleJob) run(job func()) {
	log := must(store.Open(j.b.TempDir(), store.Options{Disk: &slowDisk{Disk: store.OSDisk()}}))
	core := must(New(log, nil))
	j.Channel = must(core.Connect(DefaultVhost)).NewChannel(1)
	j.declare("q")
	job()
	core.Close()
	j.ok(log.Close())
}

// each names the items in no helpful order.
func (j *scaleJob) each(count int, do func(name string)) {
	for _, i := range rand.Perm(count) {
		do(strconv.Itoa(i))
	}
}

func (j *scaleJob) time(count int, do func(name string)) {
	began := time.Now()
	j.each(count, do)
	j.took, j.items = j.took+time.Since(began), j.items+count
}

func (j *scaleJob) declare(name string) {
	must(j.client.DeclareQueue(routing.QueueSpec{Name: name}, false))
}

func (j *scaleJob) bind(key string) {
	j.ok(j.client.Bind(routing.BindingSpec{Source: "amq.fanout", Target: "q", Key: key}))
}

func (j *scaleJob) consume(tag string) { j.ok(j.Consume(ConsumerSpec{Queue: "q", Tag: tag})) }

func (j *scaleJob) subscribe(name string) {
	must(j.client.Subscribe(routing.SubscriptionSpec{Name: name, Exchange: "amq.topic", Topic: "#"}))
}

// fanOut times each copy, while another queue is in use.
func (j *scaleJob) fanOut(size int) {
	const messages = 200
	j.each(size, func(name string) {
		j.declare(name)
		j.ok(j.client.Bind(routing.BindingSpec{Source: "amq.fanout", Target: name}))
	})
	j.time(messages, func(string) {
		must(j.Publish(j.b.Context(), []Publication{letter("m", "exchange", "amq.fanout"), letter("m")}, PublishOptions{}))
		must(j.client.PurgeQueue("q"))
	})
	j.items += messages * (size - 1)
}

// workers times a message among consumers that each hold all that they may.
func (j *scaleJob) workers(size int) {
	const messages = 20_000
	j.SetPrefetch(1, false)
	j.each(size, j.consume)
	var held []uint64
	take := func(string) {
		must(j.Publish(j.b.Context(), []Publication{letter("m")}, PublishOptions{}))
		for _, event := range j.client.Take(nil) {
			held = append(held, event.Tag)
		}
	}
	j.each(size, take)
	j.time(messages, func(string) {
		at := rand.IntN(len(held))
		j.ok(j.Settle(Settlement{Tag: held[at]}))
		held[at], held = held[len(held)-1], held[:len(held)-1]
		take("")
	})
}
