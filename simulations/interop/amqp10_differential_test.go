//go:build interop

package interop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"
)

// landmarks10 are outcomes that the random AMQP 1.0 scripts must reach.
var landmarks10 = []string{"accepted", "released", "rejected", "amqp:not-found", `"FirstAcquirer":false`, "dead letter", "as 0-9-1", "old-"}

// playRandomAMQP10 plays each seed's steps against both brokers, and compares all that the clients saw.
func playRandomAMQP10(t *testing.T, brokers pair) {
	var all strings.Builder
	failures := 0
	for seed := *firstSeed; seed < *firstSeed+*seeds && failures < reportedSeeds; seed++ {
		want, got := playAMQP10(t, brokers.rabbit, seed), playAMQP10(t, brokers.ferry, seed)
		for i := range want {
			if all.WriteString(want[i]); i == len(got) || got[i] != want[i] {
				failures++
				t.Errorf("seed %d differs; replay it with make interop INTEROPFLAGS='-run Differential/amqp10 -seed %[1]d -seeds 1'\n%s\nRabbitMQ: %s\nFerry:    %s",
					seed, strings.Join(want[:i], "\n"), want[i], append(got, "nothing")[i])
				break
			}
		}
	}
	for _, landmark := range landmarks10 {
		if !strings.Contains(all.String(), landmark) && *seeds >= defaultSeeds && failures == 0 {
			t.Errorf("no script led to %s", landmark)
		}
	}
}

// player10 has a queue with a dead-letter queue, and one that is always full. It counts their messages, so that no step need guess how long to wait.
type player10 struct {
	t       *testing.T
	ctx     context.Context
	random  *rand.Rand
	name    string
	session *amqp10.Session
	old     *amqp.Channel

	receiver          *amqp10.Receiver
	held              []*amqp10.Message
	sent, ready, dead int
	seen              []string
}

func playAMQP10(t *testing.T, server broker, seed uint64) (seen []string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	p := &player10{t: t, ctx: ctx, random: rand.New(rand.NewPCG(seed, 10)), name: fmt.Sprint("ten-", seed)}
	conn, err := amqp10.Dial(ctx, "amqp://guest:guest@"+server.address, nil)
	must(t, err)
	defer conn.Close()
	p.session, err = conn.NewSession(ctx, nil)
	must(t, err)
	old, err := amqp.Dial(server.url())
	must(t, err)
	defer old.Close()
	p.old, err = old.Channel()
	must(t, err)
	for suffix, arguments := range map[string]amqp.Table{
		"":      {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": p.name + "-dead"},
		"-dead": nil,
		"-full": {"x-max-length": 0, "x-overflow": "reject-publish"},
	} {
		_, err := p.old.QueueDeclare(p.name+suffix, true, false, false, false, arguments)
		must(t, err)
	}
	must(t, errors.Join(p.old.QueueBind(p.name, p.name+"/key", "amq.direct", false, nil), p.old.Confirm(false)))
	p.reattach()
	steps := []func(){p.send, p.send, p.send, p.publishOld, p.receive, p.receive, p.settle, p.settle, p.reattach, p.getOld}
	for range 40 {
		steps[p.random.IntN(len(steps))]()
	}
	p.reattach()
	for p.ready > 0 {
		p.receive()
	}
	deadLetters, err := p.session.NewReceiver(ctx, "/queues/"+p.name+"-dead", &amqp10.ReceiverOptions{Credit: 100})
	must(t, err)
	for range p.dead {
		m, err := deadLetters.Receive(ctx, nil)
		must(t, err)
		p.saw("dead letter", m.Data, m.Value, m.Annotations["x-first-death-reason"], m.Annotations["x-first-death-queue"], m.Annotations["x-routing-key"])
	}
	return p.seen
}

func (p *player10) saw(what string, values ...any) {
	text, err := json.Marshal(values)
	must(p.t, err)
	p.seen = append(p.seen, what+" "+string(text))
}

func choose[T any](p *player10, choices ...T) T { return choices[p.random.IntN(len(choices))] }

func (p *player10) message() *amqp10.Message {
	p.sent++
	body, at := fmt.Sprint("new-", p.sent), time.UnixMilli(1_700_000_000_123)
	m := choose(p, &amqp10.Message{Data: [][]byte{[]byte(body)}}, &amqp10.Message{Data: [][]byte{[]byte(body), {1}}}, &amqp10.Message{Value: []any{body, int16(1)}})
	m.Header = &amqp10.MessageHeader{Durable: choose(p, true, false), Priority: choose[uint8](p, 1, 9), TTL: choose(p, 0, time.Hour)}
	m.Properties = &amqp10.MessageProperties{
		MessageID: choose[any](p, nil, body, uint64(p.sent), amqp10.UUID{byte(p.sent)}), CorrelationID: choose[any](p, nil, "c", uint64(7)),
		ContentType: choose(p, nil, new("text/plain")), CreationTime: choose(p, nil, &at), UserID: choose(p, nil, []byte("guest")),
	}
	m.ApplicationProperties = choose(p, nil, map[string]any{"v": choose[any](p, true, int8(-1), uint16(2), int32(3), int64(4), 2.5, "text", []byte{0xff}, at)})
	if m.Annotations = choose(p, nil, amqp10.Annotations{"x-opt-mine": "a"}); m.Value == nil { // RabbitMQ leaves a footer in a body that it cannot unwrap
		m.Footer = choose(p, nil, amqp10.Annotations{"x-sum": int32(1)})
	}
	return m
}

func (p *player10) send() {
	m := p.message()
	address := choose(p, "/queues/"+p.name, "/queues/"+p.name, p.name, "/amq/queue/"+p.name, "/exchanges/amq.direct/"+p.name+"%2Fkey", "/exchange/amq.direct/"+p.name+"%2Fkey",
		"/exchanges/amq.direct/nobody", "/exchanges/amq.fanout", "/queues/"+p.name+"-full", "/queues/missing", "/exchanges/missing/key")
	target := address
	if newFormat := strings.HasPrefix(address, "/queues/") || strings.HasPrefix(address, "/exchanges/"); choose(p, true, false) && newFormat {
		target, m.Properties.To = "", &address
	}
	sender, err := p.session.NewSender(p.ctx, target, nil)
	if refusal, ok := errors.AsType[*amqp10.Error](err); ok {
		p.saw("attach", target, refusal.Condition)
		return
	}
	must(p.t, err)
	receipt, err := sender.SendWithReceipt(p.ctx, m, nil)
	must(p.t, err)
	state, err := receipt.Wait(p.ctx)
	must(p.t, errors.Join(err, sender.Close(p.ctx)))
	if _, accepted := state.(*amqp10.StateAccepted); accepted {
		p.ready++
	}
	p.saw("send", target, address, strings.ToLower(fmt.Sprintf("%T", state)))
}

func (p *player10) publishOld() {
	p.sent++
	confirmation, err := p.old.PublishWithDeferredConfirm("", p.name, false, false, amqp.Publishing{
		Body: fmt.Append(nil, "old-", p.sent), DeliveryMode: choose[uint8](p, 1, 2), Priority: choose[uint8](p, 0, 3), Expiration: choose(p, "", "3600000"),
		MessageId: choose(p, "", "m", "urn:uuid:01020300-0000-0000-0000-000000000000"), CorrelationId: "c", ContentEncoding: choose(p, "", "gzip"),
		AppId: choose(p, "", "app"), Timestamp: choose(p, time.Time{}, time.Unix(1_700_000_000, 0)),
		Headers: amqp.Table{choose(p, "v", "x-v"): choose[any](p, true, int16(1), int32(2), int64(3), float32(1.5), "text", []byte{0xff})},
	})
	must(p.t, err)
	p.ready++
	p.saw("publish", confirmation.Wait())
}

func (p *player10) receive() {
	count := min(p.ready, 1+p.random.IntN(3))
	if count > 0 {
		must(p.t, p.receiver.IssueCredit(uint32(count)))
	}
	for range count {
		m, err := p.receiver.Receive(p.ctx, nil)
		must(p.t, err)
		p.ready, p.held = p.ready-1, append(p.held, m)
		m.Header.DeliveryCount = 0 // RabbitMQ's classic queues keep none
		p.saw("receive", m.Header, m.Properties, fmt.Sprintf("%T %#v %#v %v", m.Properties.MessageID, m.ApplicationProperties, m.Annotations, m.Footer), fmt.Sprintf("%q", m.Data), m.Value)
	}
}

func (p *player10) settle() {
	if len(p.held) == 0 {
		return
	}
	at := p.random.IntN(len(p.held))
	m, outcome := p.held[at], choose(p, "accept", "release", "fail", "reject", "undeliverable")
	p.held = slices.Delete(p.held, at, at+1)
	switch outcome {
	case "accept":
		must(p.t, p.receiver.AcceptMessage(p.ctx, m))
	case "release":
		must(p.t, p.receiver.ReleaseMessage(p.ctx, m))
	case "reject":
		must(p.t, p.receiver.RejectMessage(p.ctx, m, nil))
	default:
		must(p.t, p.receiver.ModifyMessage(p.ctx, m, &amqp10.ModifyMessageOptions{DeliveryFailed: true, UndeliverableHere: outcome == "undeliverable"}))
	}
	switch outcome {
	case "release", "fail":
		p.ready++
	case "reject", "undeliverable":
		p.dead++
	}
	p.awaitQueues()
	p.saw(outcome, at)
}

// awaitQueues is needed because RabbitMQ applies outcomes some time after it has read them.
func (p *player10) awaitQueues() {
	for name, want := range map[string]int{p.name: p.ready, p.name + "-dead": p.dead} {
		eventually(p.t, fmt.Sprintf("%s to hold %d messages, after %v", name, want, p.seen), func() bool {
			state, err := p.old.QueueDeclarePassive(name, true, false, false, false, nil)
			must(p.t, err)
			return state.Messages == want
		})
	}
}

func (p *player10) reattach() {
	if p.receiver != nil {
		must(p.t, p.receiver.Close(p.ctx))
	}
	p.ready, p.held = p.ready+len(p.held), nil
	p.awaitQueues()
	var err error
	p.receiver, err = p.session.NewReceiver(p.ctx, "/queues/"+p.name, &amqp10.ReceiverOptions{Credit: -1})
	must(p.t, err)
	p.saw("attach")
}

func (p *player10) getOld() {
	m, found, err := p.old.Get(p.name, true)
	if must(p.t, err); found {
		p.ready--
	}
	if data, ok := m.Headers["v"].([]byte); ok { // RabbitMQ gives a 1.0 client's bytes as a string
		m.Headers["v"] = string(data)
	}
	p.saw("as 0-9-1", m.Body, m.Redelivered, m.DeliveryMode, m.Priority, m.Expiration, m.MessageId, m.CorrelationId, m.ContentType, m.Type, m.UserId, m.Timestamp.Unix(), fmt.Sprintf("%#v", []any{m.Headers["v"], m.Headers["x-opt-mine"]}))
}
