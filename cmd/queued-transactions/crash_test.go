package main

import (
	"fmt"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// trial is the whole example, as five processes.
type trial struct {
	*network
	t                  *testing.T
	ask, work, collect *program
	requests           int
}

func newTrial(t *testing.T) *trial {
	n := startNetwork(t)
	r := &trial{
		network: n, t: t, ask: newProgram(t, "example"),
		work:    newProgram(t, "example", "-step", "work", n.bank.url()),
		collect: newProgram(t, "example", "-step", "collect", n.shop.url()),
	}
	r.work.start()
	r.collect.start()
	return r
}

// askUntil starts the next request, and holds a program after one of its steps.
func (r *trial) askUntil(p *program, step string) {
	r.requests++
	r.ask.args = []string{"-step", "-count", fmt.Sprint(r.requests), "ask", r.shop.url()}
	p.runTo(fmt.Sprintf("%s till-1/%d", step, r.requests), r.ask.start)
}

func (r *trial) awaitReceipts() {
	check(r.t, r.ask.wait())
	eventually(r.t, fmt.Sprint("receipt ", r.requests, " is filed"), func() bool { return r.shop.holds("receipts") >= r.requests })
}

// audit waits until nothing is on its way, and expects one ledger entry and one receipt for each request.
func (r *trial) audit() {
	// In the order of travel, so that no message can slip behind the checks.
	eventually(r.t, "all is quiet", func() bool {
		return r.shop.backlog() == 0 && r.bank.holds("requests") == 0 && r.bank.backlog() == 0 && r.shop.holds("replies") == 0
	})
	r.expect(r.bank, "ledger", "payment till-1/%d")
	r.expect(r.shop, "receipts", "booked payment till-1/%d")
}

func (r *trial) expect(s *site, queue, format string) {
	var got, want []string
	for number := range r.requests {
		want = append(want, fmt.Sprintf(format, number+1))
	}
	check(r.t, attempt(s.url(), func(channel *amqp.Channel) error {
		for {
			message, found, err := channel.Get(queue, true)
			if !found {
				return err
			}
			got = append(got, string(message.Body))
		}
	}))
	if !slices.Equal(got, want) {
		r.t.Errorf("after %d requests, %s holds %q", r.requests, queue, got)
	}
}

func TestACrashAtEachStep(t *testing.T) {
	for victim, crash := range map[string]func(*trial){
		"client": func(r *trial) { r.ask.crash(); r.collect.crash() },
		"worker": func(r *trial) { r.work.crash() },
		"shop":   func(r *trial) { r.shop.crash() },
		"bank":   func(r *trial) { r.bank.crash() },
	} {
		t.Run(victim, func(t *testing.T) {
			r := newTrial(t)
			t.Parallel()
			for _, moment := range []struct {
				program *program
				step    string
				racing  bool // the crash meets the commit that follows
			}{
				{r.ask, "sent", false}, {r.ask, "confirmed", false},
				{r.work, "took", false}, {r.work, "staged", false}, {r.work, "staged", true}, {r.work, "committed", false},
				{r.collect, "took", false}, {r.collect, "staged", false}, {r.collect, "staged", true}, {r.collect, "committed", false},
			} {
				t.Logf("request %d: %s, racing: %t", r.requests+1, moment.step, moment.racing)
				r.askUntil(moment.program, moment.step)
				held := moment.program.command
				if moment.racing {
					moment.program.resume()
				}
				if crash(r); !moment.racing && moment.program.command == held {
					moment.program.resume()
				}
				r.awaitReceipts()
			}
			r.audit()
		})
	}
}

func TestAPartitionHoldsUpTheRequestAndThenTheReply(t *testing.T) {
	r := newTrial(t)
	t.Parallel()
	// outlast lets the sender try in vain, before and after it crashes, and then heals the partition.
	outlast := func(sender, receiver *site, queue string) {
		for _, meanwhile := range []func(){func() {}, sender.crash} {
			meanwhile()
			lost := r.lost.Load()
			eventually(t, "it tries to send", func() bool { return sender.backlog() > 0 && r.lost.Load() > lost })
		}
		if held, arrived := sender.backlog(), receiver.holds(queue); held != 1 || arrived != 0 {
			t.Fatalf("across the partition %d are held, and %s has %d", held, queue, arrived)
		}
		r.cut.Store(false)
	}

	r.cut.Store(true)
	r.askUntil(r.ask, "confirmed")
	r.ask.resume()
	r.work.runTo("took till-1/1", func() { outlast(r.shop, r.bank, "requests") })
	r.cut.Store(true)
	r.work.runTo("committed till-1/1", r.work.resume)
	r.work.resume()
	outlast(r.bank, r.shop, "receipts")
	r.awaitReceipts()
	r.audit()
}
