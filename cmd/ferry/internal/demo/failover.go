package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	electionTimeout = 20 * time.Second
	saleInterval    = 5 * time.Millisecond
)

// failover is one publisher at a replicated site. It borrows the count and the verdict of the other demo.
type failover struct {
	salesTraffic
	out     io.Writer
	site    *replicatedSite
	address string // of the replica that the publisher dials
	started time.Time
	longest time.Duration // between two confirms
}

// RunFailover shows a site of three replicas whose leader dies.
func RunFailover(ctx context.Context, out io.Writer) (err error) {
	site, err := startReplicas()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, site.close()) }()
	f := &failover{out: out, site: site, started: time.Now(), salesTraffic: salesTraffic{confirmed: map[string]int{}, arrived: map[string][]int{}}}
	fmt.Fprintln(out, "One site of three replicas on this machine. They elect a leader.")
	fmt.Fprintf(out, "\n%6s  %9s  %s\n", "time", "confirmed", "replicas")
	if err := f.watch(ctx, 0, site.whole); err != nil {
		return err
	}
	victim := site.leader()
	witness := site.replicas[(slices.Index(site.replicas, victim)+1)%len(site.replicas)]
	f.address = output.ListenerURL("amqp", witness.listeners.AMQP)
	fmt.Fprintf(out, "A till publishes through replica %s, which passes its connection to the leader.\n", witness.name)
	selling, stop := context.WithCancel(ctx)
	f.publishers.Go(func() { f.sell(selling) })
	err = f.play(ctx, victim)
	stop()
	if f.publishers.Wait(); err != nil {
		return err
	}
	if err := f.readLedger(); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nThe longest wait for a confirm was %.1f s.", f.longest.Seconds())
	return f.verdict(out)
}

func (f *failover) play(ctx context.Context, victim *replicaMachine) error {
	if err := f.watch(ctx, time.Second, f.sellsAgain()); err != nil {
		return err
	}
	fmt.Fprintf(f.out, "The machine of the leader, %s, dies. The till reconnects, and resends what was not confirmed.\n", victim.name)
	victim.dead.Store(true)
	if err := f.watch(ctx, 0, func() bool { return f.site.leader() != nil }); err != nil {
		return err
	}
	if err := f.watch(ctx, time.Second, f.sellsAgain()); err != nil {
		return err
	}
	fmt.Fprintf(f.out, "Starting %s again. It catches up by itself.\n", victim.name)
	if err := victim.restart(); err != nil {
		return err
	}
	return f.watch(ctx, 0, f.site.whole)
}

// sellsAgain returns a condition that holds once another message is confirmed.
func (f *failover) sellsAgain() func() bool {
	before, _ := f.progress()
	return func() bool {
		now, _ := f.progress()
		return now > before
	}
}

// watch prints rows for at least a while, and until done.
func (f *failover) watch(ctx context.Context, least time.Duration, done func() bool) error {
	for waited := rowInterval; waited < electionTimeout; waited += rowInterval {
		if !wake.Sleep(ctx, rowInterval) {
			return errors.New("interrupted")
		}
		finished, roles := done(), []string{}
		for _, each := range f.site.roles() {
			roles = append(roles, each.Name+" "+each.Role)
		}
		confirmed, _ := f.progress()
		fmt.Fprintf(f.out, "%5.1fs  %9d  %s\n", time.Since(f.started).Seconds(), confirmed, strings.Join(roles, ", "))
		if finished && waited >= least {
			return nil
		}
	}
	return fmt.Errorf("the replicas did not settle within %v", electionTimeout)
}

// sell sends each sale until it is confirmed. The queue drops a second copy by its message id.
func (f *failover) sell(ctx context.Context) {
	var client *amqpclient.Client
	sale, lastConfirm := saleBody{Site: origins[0]}, time.Now()
	for failed := false; (failed || ctx.Err() == nil) && time.Since(lastConfirm) < electionTimeout; time.Sleep(saleInterval) {
		var err error
		if client == nil {
			if client, err = amqpclient.Dial(f.address); err == nil {
				err = client.Channel.Confirm(false)
			}
		}
		if err == nil {
			err = publishSale(client.Channel, sale)
		}
		if failed = err != nil; !failed {
			sale.Number++
			f.longest, lastConfirm = max(f.longest, time.Since(lastConfirm)), time.Now()
			f.record(func() { f.confirmed[sale.Site] = sale.Number })
		} else if client != nil {
			client.Close()
			client = nil
		}
	}
	if client != nil {
		client.Close()
	}
}

func publishSale(channel *amqp.Channel, sale saleBody) error {
	body, _ := json.Marshal(sale) // plain values cannot fail
	confirm, err := channel.PublishWithDeferredConfirm("", "ledger", false, false, amqp.Publishing{MessageId: fmt.Sprint(sale.Number), Body: body})
	if err == nil && !confirm.Wait() {
		err = errors.New("the sale was not confirmed")
	}
	return err
}

func (f *failover) readLedger() error {
	client, err := amqpclient.Dial(f.address)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		delivery, found, err := client.Channel.Get("ledger", true)
		if err != nil || !found {
			return err
		}
		var sale saleBody
		if err := json.Unmarshal(delivery.Body, &sale); err != nil {
			return err
		}
		f.arrived[sale.Site] = append(f.arrived[sale.Site], sale.Number)
	}
}

// roles is the view of the leader, or else of any machine that lives.
func (s *replicatedSite) roles() []node.ReplicaStatus {
	if leader := s.leader(); leader != nil {
		return leader.node.Status().Replicas
	}
	return s.replicas[slices.IndexFunc(s.replicas, func(m *replicaMachine) bool { return !m.dead.Load() })].node.Status().Replicas
}

func (s *replicatedSite) whole() bool {
	followers := slices.DeleteFunc(s.roles(), func(r node.ReplicaStatus) bool { return r.Role != "follower" })
	return s.leader() != nil && len(followers) == len(s.replicas)-1
}
