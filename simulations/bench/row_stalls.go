package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

const stallsTopology = ferryTopology + `
[[federation]]
exchange = "amq.fanout"
from = "edge"
to = "hub"
`

// stalls gives a hub one large job after another, while a bystander publishes to a queue of its own.
type stalls struct {
	*rig
	edgeSite, hubSite ferrySite
	httpPort          int
	client            libraryClient
	waits             []string
	longest           time.Duration
}

func measureStalls(s *sitting) error {
	r, err := newRig(s, placement{})
	if err != nil {
		return err
	}
	defer r.close()
	st := &stalls{rig: r}
	if st.edgeSite, st.hubSite, err = r.initNetwork(stallsTopology); err != nil {
		return err
	}
	st.httpPort = r.port()
	if err := r.configure(st.hubSite, st.httpPort); err != nil {
		return err
	}
	for _, job := range []func() error{st.backlog, st.manyQueues, st.longQueue} {
		if err := job(); err != nil {
			return errors.Join(err, r.logTails())
		}
	}
	s.judge("A bystander's longest wait for a confirm", "50 ms", st.longest <= 50*time.Millisecond, "%d ms (%s)", st.longest.Milliseconds(), strings.Join(st.waits, ", "))
	return nil
}

func (st *stalls) start(site ferrySite) (*process, libraryClient, error) {
	p, err := st.startSite(site, 0)
	if err == nil {
		err = st.awaitListener(p, site.end, site.amqpPort)
	}
	if err != nil {
		return nil, libraryClient{}, err
	}
	client, err := st.dial(site)
	return p, client, err
}

func (st *stalls) dial(site ferrySite) (libraryClient, error) {
	return dialLibrary(st.ctx, site.amqp(site.amqpPort))
}

// during notes the bystander's longest wait while a job runs. Its messages are transient, so it never waits for the disk.
func (st *stalls) during(name string, job func() error) error {
	bystander, err := st.dial(st.hubSite)
	if err != nil {
		return err
	}
	defer bystander.Close()
	own, err := bystander.channel.QueueDeclare("", false, false, true, false, amqp.Table{"x-max-length": 1})
	if err = errors.Join(err, bystander.channel.Confirm(false)); err != nil {
		return err
	}
	confirms, done := bystander.channel.NotifyPublish(make(chan amqp.Confirmation, 1)), make(chan error, 1)
	go func() { done <- job() }()
	var longest time.Duration
	for {
		began := time.Now()
		if err := bystander.channel.PublishWithContext(st.ctx, "", own.Name, false, false, amqp.Publishing{}); err != nil || !(<-confirms).Ack {
			return errors.Join(errors.New("the bystander's message was not confirmed"), err)
		}
		longest = max(longest, time.Since(began))
		select {
		case err := <-done:
			progress(st.row, "%-36s %v", name, longest.Round(time.Millisecond))
			st.waits, st.longest = append(st.waits, fmt.Sprintf("%s %d", name, longest.Milliseconds())), max(st.longest, longest)
			return err
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// declareBound makes exclusive queues that are bound to an exchange.
func declareBound(c libraryClient, count int, exchange string) error {
	for i := range count {
		name := strings.TrimPrefix(exchange, "amq.") + "-" + strconv.Itoa(i)
		if _, err := c.channel.QueueDeclare(name, false, false, true, true, nil); err != nil {
			return err
		}
		if err := c.channel.QueueBind(name, "", exchange, true, nil); err != nil {
			return err
		}
	}
	return c.channel.Qos(0, 0, false) // its answer follows all of that
}

func (st *stalls) awaitDepth(queue string, messages int) error {
	for {
		found, err := st.client.channel.QueueDeclarePassive(queue, false, false, false, false, nil)
		if err != nil || found.Messages == messages {
			return err
		}
		if err := st.sleep(20 * time.Millisecond); err != nil {
			return err
		}
	}
}

func (st *stalls) backlog() error {
	const queues = 3000
	messages := 6000 / st.shorten
	edge, publisher, err := st.start(st.edgeSite)
	if err != nil {
		return err
	}
	for range messages {
		err = errors.Join(err, publisher.channel.PublishWithContext(st.ctx, "amq.fanout", "", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: make([]byte, 16)}))
	}
	publisher.Close()
	edge.gentle = true
	if edge.stop(); err != nil {
		return err
	}
	if _, st.client, err = st.start(st.hubSite); err == nil {
		err = declareBound(st.client, queues, "amq.fanout")
	}
	if err != nil {
		return err
	}
	return st.during("a backlog", func() error {
		if _, err := st.startSite(st.edgeSite, 0); err != nil {
			return err
		}
		return st.awaitDepth("fanout-0", messages)
	})
}

func (st *stalls) manyQueues() error {
	queues := 50_000 / st.shorten
	owner, err := st.dial(st.hubSite)
	if err == nil {
		err = declareBound(owner, queues, "amq.direct")
	}
	if err != nil {
		return err
	}
	return errors.Join(st.during("listings", st.list), st.during("an apply", st.apply), st.during("a close", func() error {
		owner.Close()
		return st.sleep(st.short(2)) // the queues may outlast the goodbye
	}))
}

func (st *stalls) list() error {
	for _, path := range []string{"v1/status", "queues?page=1&sort=messages", "bindings", "overview"} {
		request, err := http.NewRequestWithContext(st.ctx, http.MethodGet, "http://"+local(st.httpPort)+"/api/"+path, nil)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, response.Body)
		if response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
			return errors.Join(fmt.Errorf("%s: %s", path, response.Status), err)
		}
	}
	return nil
}

func (st *stalls) apply() error {
	file, operator := filepath.Join(st.dir, "next.toml"), filepath.Join(filepath.Dir(st.hubSite.dir), "operator")
	next := fmt.Appendf(nil, stallsTopology+"[[queue]]\nname = \"another\"\nat = \"hub\"\n", st.hub.address(st.ports[0]))
	if err := os.WriteFile(file, next, 0o600); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(st.ctx, time.Minute)
	defer cancel()
	if output, err := exec.CommandContext(ctx, st.ferryProgram, "apply", file, "--operator", operator, "--node", "http://"+local(st.httpPort)).CombinedOutput(); err != nil {
		return fmt.Errorf("ferry apply: %w\n%s", err, output)
	}
	return nil
}

// longQueue has a consumer take a quarter of a queue and die. Then it purges the queue, while another holds one message.
func (st *stalls) longQueue() error {
	messages := 2_000_000 / st.shorten
	if err := st.fill(st.hubSite, load.NewBodies(64, false), 0, uint64(messages)); err != nil {
		return err
	}
	hoarder, err := st.dial(st.hubSite)
	if err != nil {
		return err
	}
	deliveries, err := hoarder.channel.Consume("inbox", "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for range messages / 4 {
		if _, open := <-deliveries; !open {
			return amqp.ErrClosed
		}
	}
	err = st.during("a requeue", func() error {
		hoarder.Close()
		return st.awaitDepth("inbox", messages)
	})
	_, _, getErr := st.client.channel.Get("inbox", false)
	return errors.Join(err, getErr, st.during("a purge", func() error {
		_, err := st.client.channel.QueuePurge("inbox", false)
		return err
	}))
}
