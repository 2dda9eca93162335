package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

// connectorTopology takes the two ends of a shovel, and leaves a verb for the hub's address.
const connectorTopology = `network = "bench"
site.hub.address = %%q
site.edge = {}
queue = [{ name = "inbox", at = "hub" }]
shovel = [{ name = "connector", from = { site = "hub", %s }, to = { site = "hub", %s } }]
`

const fromClients, toClients = `exchange = "amq.topic"`, `queue = "inbox"`

// raceConnector measures one node with one shovel. Adapt puts the outside system in place of one of the node's AMQP clients.
func (s *sitting) raceConnector(title, name, from, to string, adapt func(*load.Route)) error {
	own := broker{name: name, start: func(r *rig) ([]contender, error) {
		_, hub, err := r.initNetwork(fmt.Sprintf(connectorTopology, from, to))
		if err != nil {
			return nil, err
		}
		p, err := r.startSite(hub, 0)
		if err != nil {
			return nil, err
		}
		at := hub.amqp(hub.amqpPort)
		route := load.AMQP(at, "amq.topic", routingKey, at, "inbox")
		adapt(&route)
		return []contender{{name: name, fsync: true, route: route}}, r.awaitListener(p, hub.end, hub.amqpPort)
	}}
	return s.with(placement{}, []broker{own}, func(r *rig, contenders []contender) error {
		s.race(r, title, contenders, rounds, func(contender) load.Plan { return s.plan(1024, 1, 3) })
		return nil
	})
}

// measureWebhook uses one routing key, so each request waits for the last one's answer.
func measureWebhook(s *sitting) error {
	for _, kind := range []struct{ name, option string }{{"Ferry, a request each", ""}, {"Ferry, batches of 100", ", batch = 100"}} {
		arrivals := make(chan [][]byte, 64)
		ctx, stop := context.WithCancel(s.ctx)
		endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			bodies, err := readPosted(r, kind.option != "")
			if err != nil {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			select {
			case arrivals <- bodies:
			case <-ctx.Done():
			}
		}))
		s.fail(kind.name, s.raceConnector("To a webhook on loopback, one routing key, 1 KiB", kind.name, fromClients, fmt.Sprintf("uri = %q%s", endpoint.URL, kind.option), func(route *load.Route) {
			route.Consumer = pulling(func(ctx context.Context) ([][]byte, error) {
				select {
				case bodies := <-arrivals:
					return bodies, nil
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			})
		}))
		stop()
		endpoint.Close()
	}
	return nil
}

func readPosted(r *http.Request, batched bool) (bodies [][]byte, err error) {
	body, err := io.ReadAll(r.Body)
	if err != nil || !batched {
		return [][]byte{body}, err
	}
	var items []struct {
		JSON  json.RawMessage `json:"body"`
		Bytes []byte          `json:"body_base64"`
	}
	err = json.Unmarshal(body, &items)
	for _, item := range items {
		bodies = append(bodies, append(item.JSON, item.Bytes...))
	}
	return bodies, err
}

// measureKafka runs against kfake, which keeps its log in this process's memory. So it shows what Ferry can do, and not what Kafka can.
func measureKafka(s *sitting) error {
	for _, outbound := range []bool{true, false} {
		s.fail("Kafka", measureKafkaOneWay(s, outbound))
	}
	return nil
}

func measureKafkaOneWay(s *sitting, outbound bool) error {
	const topic = "bench"
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topic))
	if err != nil {
		return err
	}
	defer cluster.Close()
	options := []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DefaultProduceTopic(topic)}
	if outbound {
		options = append(options, kgo.ConsumeTopics(topic))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	end := fmt.Sprintf(`uri = "kafka://%s", topic = %q`, cluster.ListenAddrs()[0], topic)
	if !outbound {
		return s.raceConnector("From kfake on loopback, one partition, 1 KiB", "Ferry", end, toClients, func(route *load.Route) {
			route.Publisher = func(ctx context.Context, _ int) (load.Publisher, error) { return kafkaPublisher{ctx, client}, nil }
		})
	}
	return s.raceConnector("To kfake on loopback, one partition, 1 KiB", "Ferry", fromClients, end, func(route *load.Route) {
		route.Consumer = pulling(func(ctx context.Context) (bodies [][]byte, err error) {
			fetches := client.PollFetches(ctx)
			fetches.EachRecord(func(record *kgo.Record) { bodies = append(bodies, record.Value) })
			return bodies, fetches.Err()
		})
	})
}

type kafkaPublisher struct {
	ctx    context.Context
	client *kgo.Client
}

// Publish leaves a failure to be found as a lost message.
func (p kafkaPublisher) Publish(body []byte) error {
	p.client.Produce(p.ctx, kgo.KeyStringRecord(routingKey, string(body)), nil)
	return p.ctx.Err()
}

func (p kafkaPublisher) Push() error  { return nil }
func (p kafkaPublisher) Flush() error { return p.client.Flush(p.ctx) }
func (p kafkaPublisher) Close()       {}

// puller is a consumer of something that gives several bodies at a time, and takes no acknowledgements.
type puller struct {
	ctx    context.Context
	pull   func(context.Context) ([][]byte, error)
	bodies [][]byte
}

func pulling(pull func(context.Context) ([][]byte, error)) func(context.Context, int) (load.Consumer, error) {
	return func(ctx context.Context, _ int) (load.Consumer, error) { return &puller{ctx: ctx, pull: pull}, nil }
}

func (p *puller) Next() (body []byte, err error) {
	for len(p.bodies) == 0 {
		if p.bodies, err = p.pull(p.ctx); err != nil {
			return nil, err
		}
	}
	body, p.bodies = p.bodies[0], p.bodies[1:]
	return body, nil
}

func (p *puller) Close() {}
