package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	natsSubject = "events.sensor.reading"
	natsConfig  = `server_name: %[1]s
listen: %[2]q
jetstream { domain: %[1]s, store_dir: %[3]q }
leafnodes { %[4]s }
`
)

type natsPipeline struct {
	ctx       context.Context
	edge      jetstream.JetStream
	refused   chan error
	inbox     jetstream.MessagesContext
	delivered int
	ackEvery  int
}

// startNATS runs a leaf node whose file stream a stream at the hub sources.
// Each choice favours NATS: no fsync before an acknowledgement (its default),
// no compression, no message IDs to deduplicate, and nothing is ever deleted.
func startNATS(ctx context.Context, r *run) (pipeline, error) {
	addresses, err := freeAddresses(3)
	if err != nil {
		return nil, err
	}
	p := &natsPipeline{ctx: ctx, refused: make(chan error, 1), ackEvery: r.ackEvery()}
	hub, err := r.startServer(ctx, "hub", addresses[0], fmt.Sprintf("listen: %q, compression: off", addresses[2]))
	if err != nil {
		return nil, err
	}
	p.edge, err = r.startServer(ctx, "edge", addresses[1], fmt.Sprintf(`remotes: [{url: "nats-leaf://%s", compression: off}]`, addresses[2]),
		jetstream.WithPublishAsyncMaxPending(r.window), jetstream.WithPublishAsyncErrHandler(p.onRefusal))
	if err != nil {
		return nil, err
	}
	stream := jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.>"}, Storage: jetstream.FileStorage}
	if r.natsAsync {
		stream.PersistMode = jetstream.AsyncPersistMode
	}
	if _, err := p.edge.CreateStream(ctx, stream); err != nil {
		return nil, err
	}

	// A source declared before the leaf link is up waits about 40 s for its next try.
	edgeFromHub, err := jetstream.NewWithDomain(hub.Conn(), "edge")
	if err != nil {
		return nil, err
	}
	if _, err := whenReady(ctx, func() (jetstream.Stream, error) { return edgeFromHub.Stream(ctx, "EVENTS") }); err != nil {
		return nil, err
	}
	stream.Name, stream.Subjects, stream.Sources = "INBOX", nil, []*jetstream.StreamSource{{Name: "EVENTS", Domain: "edge"}}
	inbox, err := hub.CreateStream(ctx, stream)
	if err != nil {
		return nil, err
	}
	consumer, err := inbox.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: "reader", AckPolicy: jetstream.AckAllPolicy, MaxAckPending: r.window, AckWait: time.Hour,
	})
	if err != nil {
		return nil, err
	}
	if p.inbox, err = consumer.Messages(jetstream.PullMaxMessages(r.window)); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, p.inbox.Stop)
	return p, nil
}

// startServer returns a client of the new server, which closes when ctx ends.
func (r *run) startServer(ctx context.Context, name, address, leafSettings string, options ...jetstream.JetStreamOpt) (jetstream.JetStream, error) {
	configPath := filepath.Join(r.dir, name+".conf")
	if err := os.WriteFile(configPath, fmt.Appendf(nil, natsConfig, name, address, filepath.Join(r.dir, name), leafSettings), 0o600); err != nil {
		return nil, err
	}
	if err := r.spawn(name, r.natsProgram, "-c", configPath); err != nil {
		return nil, err
	}
	client, err := whenReady(ctx, func() (*nats.Conn, error) { return nats.Connect("nats://"+address, nats.NoReconnect()) })
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, client.Close)
	return jetstream.New(client, options...)
}

func (p *natsPipeline) onRefusal(_ jetstream.JetStream, _ *nats.Msg, err error) {
	select {
	case p.refused <- err:
	default:
	}
}

func (p *natsPipeline) Publish(body []byte) error {
	_, err := p.edge.PublishAsync(natsSubject, bytes.Clone(body), jetstream.WithStallWait(stallTimeout))
	return err
}

func (p *natsPipeline) Flush() error {
	select {
	case <-p.edge.PublishAsyncComplete():
	case <-p.ctx.Done():
		return p.ctx.Err()
	}
	if len(p.refused) > 0 {
		return <-p.refused
	}
	return nil
}

func (p *natsPipeline) Next() ([]byte, error) {
	message, err := p.inbox.Next()
	if err != nil {
		return nil, err
	}
	if p.delivered++; p.delivered%p.ackEvery == 0 {
		err = message.Ack()
	}
	return message.Data(), err
}
