package demo

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
)

const (
	burstInterval = 50 * time.Millisecond
	burstMessages = 10
	finishTimeout = 2 * time.Second
)

type saleBody struct {
	Site    string `json:"site"`
	Number  int    `json:"number"` // from 0
	Receipt []byte `json:"receipt"`
}

// salesTraffic is ordinary AMQP clients: a publisher at each origin, and a consumer at hq.
type salesTraffic struct {
	clients    map[string]*amqpclient.Client
	stop       context.CancelFunc
	publishers sync.WaitGroup
	consumed   chan struct{}

	mu        sync.Mutex
	confirmed map[string]int
	arrived   map[string][]int
	err       error
}

func startSales(network *Network) (*salesTraffic, error) {
	ctx, stop := context.WithCancel(context.Background())
	t := &salesTraffic{clients: map[string]*amqpclient.Client{}, stop: stop, consumed: make(chan struct{}), confirmed: map[string]int{}, arrived: map[string][]int{}}
	for name, site := range network.Sites {
		client, err := amqpclient.Dial(output.ListenerURL("amqp", site.Status().Listeners.AMQP))
		if err != nil {
			t.close()
			return nil, err
		}
		t.clients[name] = client
	}
	deliveries, err := t.clients["hq"].Subscribe(amqpclient.Subscription{Queue: "ledger"}, 256)
	if err != nil {
		t.close()
		return nil, err
	}
	go t.consume(deliveries)
	for _, origin := range origins {
		t.publishers.Go(func() {
			err := t.publish(ctx, origin)
			t.record(func() { t.err = errors.Join(t.err, err) })
		})
	}
	return t, nil
}

func (t *salesTraffic) record(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

func (t *salesTraffic) publish(ctx context.Context, origin string) error {
	channel := t.clients[origin].Channel
	if err := channel.Confirm(false); err != nil {
		return err
	}
	sale := saleBody{Site: origin, Receipt: make([]byte, 300)}
	for bursts := time.Tick(burstInterval); ctx.Err() == nil; <-bursts {
		var confirms [burstMessages]*amqp.DeferredConfirmation
		for i := range confirms {
			rand.Read(sale.Receipt)
			body, err := json.Marshal(sale)
			if err == nil {
				confirms[i], err = channel.PublishWithDeferredConfirm("sales", "sale."+origin, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
			}
			if err != nil {
				return fmt.Errorf("publish at %s: %w", origin, err)
			}
			sale.Number++
		}
		for _, confirm := range confirms {
			if !confirm.Wait() {
				return fmt.Errorf("%s did not confirm a message", origin)
			}
		}
		t.record(func() { t.confirmed[origin] = sale.Number })
	}
	return nil
}

// consume ends at the empty message that finish sends.
func (t *salesTraffic) consume(deliveries <-chan amqp.Delivery) {
	defer close(t.consumed)
	for delivery := range deliveries {
		err := delivery.Ack(false)
		if len(delivery.Body) == 0 {
			return
		}
		var sale saleBody
		err = errors.Join(err, json.Unmarshal(delivery.Body, &sale))
		t.record(func() {
			t.arrived[sale.Site] = append(t.arrived[sale.Site], sale.Number)
			t.err = errors.Join(t.err, err)
		})
	}
}

func (t *salesTraffic) progress() (confirmed, arrived int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, origin := range origins {
		confirmed, arrived = confirmed+t.confirmed[origin], arrived+len(t.arrived[origin])
	}
	return confirmed, arrived
}

// flowing reports whether something has come from every origin.
func (t *salesTraffic) flowing() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.arrived) >= len(origins)
}

func (t *salesTraffic) caughtUp() bool {
	confirmed, arrived := t.progress()
	return arrived >= confirmed
}

// finish reads to the very end of hq's queue, so that a late duplicate is counted too.
func (t *salesTraffic) finish(ctx context.Context) error {
	if err := t.clients["hq"].Channel.Publish("", "ledger", false, false, amqp.Publishing{}); err != nil {
		return err
	}
	select {
	case <-t.consumed:
		return nil
	case <-ctx.Done():
		return errors.New("interrupted")
	case <-time.After(finishTimeout):
		return errors.New("the consumer at hq never reached the end of its queue")
	}
}

func (t *salesTraffic) close() {
	t.stop()
	for _, client := range t.clients {
		client.Close()
	}
	t.publishers.Wait()
}

// verdict prints the count, and fails unless every confirmed message arrived once and in order.
func (t *salesTraffic) verdict(out io.Writer) error {
	confirmed, arrived := t.progress()
	t.mu.Lock()
	defer t.mu.Unlock()
	var lost, duplicated, reordered int
	for _, origin := range origins {
		seen, newest := map[int]bool{}, -1
		for _, number := range t.arrived[origin] {
			if seen[number] {
				duplicated++
			} else if number < newest {
				reordered++
			}
			seen[number], newest = true, max(newest, number)
		}
		for number := range t.confirmed[origin] {
			if !seen[number] {
				lost++
			}
		}
	}
	fmt.Fprintf(out, "\n%d confirmed, %d arrived: %d missing, %d duplicated, %d out of order.\n", confirmed, arrived, lost, duplicated, reordered)
	if t.err != nil || confirmed == 0 || arrived != confirmed || lost+duplicated+reordered > 0 {
		return errors.Join(errors.New("the count is wrong"), t.err)
	}
	fmt.Fprintln(out, "Every message arrived once, in order.")
	return nil
}
