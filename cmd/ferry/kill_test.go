package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
)

var (
	killRounds = flag.Int("kill-rounds", 24, "rounds of SIGKILL in each kill test")
	killSeed   = flag.Uint64("kill-seed", 1, "seed for the moments of the kills")
)

// TestKilledSitesLoseAndRepeatNothing consumes only at the end, so the check is exact.
func TestKilledSitesLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	k := newKillTest(t)
	k.killRepeatedly(k.queueLength, func() {})
	k.consume()
	k.finish(false)
}

// TestKilledSitesFlagEveryRepeatToALiveConsumer allows a repeat, since a kill can take an acknowledgement with it.
func TestKilledSitesFlagEveryRepeatToALiveConsumer(t *testing.T) {
	t.Parallel()
	k := newKillTest(t)
	k.consume()
	k.killRepeatedly(func() int { return len(k.arrivalsSoFar()) }, k.consume)
	k.finish(true)
}

type arrival struct {
	number      int // -1 for a damaged body
	redelivered bool
}

func arrivalOf(delivery amqp.Delivery) arrival {
	head, _, _ := strings.Cut(string(delivery.Body), " ")
	number, err := strconv.Atoi(head)
	if err != nil || string(delivery.Body) != numberedBody(number) {
		number = -1
	}
	return arrival{number, delivery.Redelivered}
}

type killTest struct {
	t         *testing.T
	hub, edge *testSite
	confirmed []bool // by number, for every message offered; one in doubt is not sent again
	consumer  sync.WaitGroup

	mu       sync.Mutex
	arrivals []arrival
}

func newKillTest(t *testing.T) *killTest {
	network := newNetwork(t, "two-sites.toml")
	return &killTest{t: t, hub: network.site("hub").start(), edge: network.site("edge").start()}
}

// killRepeatedly kills the hub, the edge and both in turn, each time while
// messages are being published and are seen to be reaching the hub.
func (k *killTest) killRepeatedly(progress func() int, afterHubRestart func()) {
	const mostPerRound = 50_000
	random := rand.New(rand.NewPCG(*killSeed, 0))
	for round := range *killRounds {
		before := progress()
		k.mustPublish(1)
		eventually(k.t, "the link carries messages", func() bool { return progress() > before })

		ctx, stopLoad := context.WithCancel(k.t.Context())
		var load sync.WaitGroup
		client := k.edge.connect()
		load.Go(func() { _ = k.publish(ctx, client, mostPerRound) }) // the kill may cut it short
		target := progress() + 100 + random.IntN(1000)
		eventually(k.t, "the load reaches the hub", func() bool { return progress() >= target })
		victims := [][]*testSite{{k.hub}, {k.edge}, {k.edge, k.hub}}[round%3]
		for _, victim := range victims {
			victim.kill()
		}
		stopLoad()
		load.Wait()

		for _, victim := range victims {
			victim.start()
			if victim == k.hub {
				afterHubRestart()
			}
		}
	}
}

func numberedBody(number int) string {
	return fmt.Sprint(number, " ", strings.Repeat(strconv.Itoa(number*7919), number%60))
}

// publish sends until ctx ends, then notes which messages were confirmed.
func (k *killTest) publish(ctx context.Context, client *amqpclient.Client, most int) error {
	defer client.Close()
	err := client.Channel.Confirm(false)
	var pending []*amqp.DeferredConfirmation
	for err == nil && ctx.Err() == nil && len(pending) < most {
		if len(pending) >= amqpclient.ConfirmWindow {
			pending[len(pending)-amqpclient.ConfirmWindow].Wait()
		}
		var confirm *amqp.DeferredConfirmation
		message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(numberedBody(len(k.confirmed) + len(pending)))}
		confirm, err = client.Channel.PublishWithDeferredConfirm("events", "load", false, false, message)
		pending = append(pending, confirm)
	}
	for _, confirm := range pending {
		confirmed := confirm != nil && confirm.Wait()
		if k.confirmed = append(k.confirmed, confirmed); !confirmed && err == nil {
			err = errors.New("a message was not confirmed")
		}
	}
	return err
}

func (k *killTest) mustPublish(count int) {
	if err := k.publish(k.t.Context(), k.edge.connect(), count); err != nil {
		k.t.Fatal(err)
	}
}

func (k *killTest) queueLength() int {
	client := k.hub.connect()
	defer client.Close()
	queue, err := client.Channel.QueueDeclarePassive("inbox", true, false, false, false, nil)
	if err != nil {
		k.t.Fatal(err)
	}
	return queue.Messages
}

// consume records arrivals until the hub dies.
func (k *killTest) consume() {
	k.consumer.Wait()
	deliveries, err := k.hub.connect().Subscribe(amqpclient.Subscription{Queue: "inbox"}, 500)
	if err != nil {
		k.t.Fatal(err)
	}
	k.consumer.Go(func() {
		for delivery := range deliveries {
			k.mu.Lock()
			k.arrivals = append(k.arrivals, arrivalOf(delivery))
			k.mu.Unlock()
			_ = delivery.Ack(false) // fails only when the hub has died
		}
	})
}

func (k *killTest) arrivalsSoFar() []arrival {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.arrivals
}

// finish sends a last message behind all others, and judges what came before it.
func (k *killTest) finish(repeatsAllowed bool) {
	k.edge.awaitDrained("hub")
	k.mustPublish(1)
	eventually(k.t, "the last message arrives", func() bool {
		arrivals := k.arrivalsSoFar()
		return len(arrivals) > 0 && arrivals[len(arrivals)-1].number == len(k.confirmed)-1
	})
	if left := k.queueLength(); left != 0 {
		k.t.Errorf("%d messages lie behind the last one", left)
	}
	k.hub.stop()
	k.consumer.Wait()
	if err := judge(k.confirmed, k.arrivals, repeatsAllowed); err != nil {
		k.t.Error(err)
	}
	k.t.Logf("%d rounds, %d messages offered, %d deliveries", *killRounds, len(k.confirmed), len(k.arrivals))
}

func judge(confirmed []bool, arrivals []arrival, repeatsAllowed bool) error {
	seen, newest := make([]bool, len(confirmed)), -1
	for _, a := range arrivals {
		switch {
		case a.number < 0 || a.number >= len(seen):
			return fmt.Errorf("a message that nobody sent came after %d", newest)
		case seen[a.number] && (!repeatsAllowed || !a.redelivered):
			return fmt.Errorf("message %d came twice (flagged redelivered: %t)", a.number, a.redelivered)
		case !seen[a.number] && a.number < newest:
			return fmt.Errorf("message %d came after %d", a.number, newest)
		}
		seen[a.number], newest = true, max(newest, a.number)
	}
	for number := range confirmed {
		if confirmed[number] && !seen[number] {
			return fmt.Errorf("message %d was confirmed and is lost", number)
		}
	}
	return nil
}

func TestJudgeFindsPlantedFaults(t *testing.T) {
	confirmed := []bool{true, false, true}
	for want, arrivals := range map[string][]arrival{
		"<nil>":        {{0, false}, {0, true}, {2, false}},
		"is lost":      {{0, false}, {1, false}},
		"came twice":   {{0, false}, {0, false}, {2, false}},
		"came after 2": {{0, false}, {2, false}, {1, true}},
		"nobody sent":  {{0, false}, {-1, false}, {2, false}},
	} {
		if got := fmt.Sprint(judge(confirmed, arrivals, true)); !strings.Contains(got, want) {
			t.Errorf("%v: got %s, want %s", arrivals, got, want)
		}
	}
	if judge(confirmed, []arrival{{0, false}, {0, true}, {2, false}}, false) == nil {
		t.Error("the exact check let a flagged repeat pass")
	}
}
