package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

// cpu is the processor time so far of all that the rig has started, and of this program. It is only for the progress lines.
func (r *rig) cpu() (brokers, clients time.Duration) {
	brokers, _ = cpuOf(r.processes) // 0 where it cannot be read
	return brokers, processCPU(os.Getpid())
}

func cpuOf(processes []*process) (total time.Duration, err error) {
	for _, p := range processes {
		each, failure := groupCPU(p.command.Process.Pid)
		total, err = total+each, errors.Join(err, failure)
	}
	return total, err
}

// cost returns the microseconds of processor time that some processes spend on each operation of a job.
func cost(job func() (operations int64, err error), processes ...*process) (float64, error) {
	before, errBefore := cpuOf(processes)
	operations, err := job()
	after, errAfter := cpuOf(processes)
	return float64((after - before).Microseconds()) / float64(max(operations, 1)), errors.Join(err, errBefore, errAfter)
}

// costOfRoute is the cost of a message's whole way: published, confirmed, delivered and acknowledged.
func (r *rig) costOfRoute(route load.Route, sizeBytes int, processes ...*process) (each float64, err error) {
	plan := r.plan(sizeBytes, 0, 0)
	plan.WarmUp = r.short(1) / 2
	plan.Window = min(max(8<<20/sizeBytes, 8), 1024)
	plan.MinAhead, plan.MaxAhead = 2*int64(plan.Window), 2*int64(plan.Window)
	plan.During = func(_ context.Context, arrived func() int64) (err error) {
		each, err = cost(func() (count int64, err error) {
			for before := arrived(); err == nil && count < int64(plan.Window); count = arrived() - before {
				err = r.sleep(r.short(1))
			}
			return count, err
		}, processes...)
		return err
	}
	result, err := load.Run(r.ctx, route, plan)
	return each, errors.Join(err, result.Fault())
}

// costOfCalls repeats a call that waits for its answer, and leaves the queue empty.
func (r *rig) costOfCalls(s *server, count int, prepare, call func(*amqp.Channel) error) (each float64, err error) {
	err = s.withChannel(r.ctx, func(channel *amqp.Channel) (err error) {
		if err = prepare(channel); err != nil {
			return err
		}
		each, err = cost(func() (done int64, err error) {
			for ; done < int64(count) && err == nil; done++ {
				err = call(channel)
			}
			return done, err
		}, s.process)
		_, purgeErr := channel.QueuePurge(s.queue, false)
		return errors.Join(err, purgeErr)
	})
	return each, err
}

// measureCPU times what a broker cannot batch: a large body, and calls whose client waits for each answer.
func measureCPU(s *sitting) error {
	r, err := newRig(s, placement{})
	if err != nil {
		return err
	}
	defer r.close()
	servers, err := r.startServers(peerRabbit)
	if len(servers) > 1 { // a classic queue costs RabbitMQ less, and confirms with no fsync
		classic := *servers[1]
		classic.name, classic.queue = "RabbitMQ classic", "classic"
		servers, err = append(servers, &classic), classic.declare(r.ctx, "classic")
	}
	if err != nil {
		return err
	}
	calls, message := 1500/s.shorten, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: load.NewBodies(1024, false).Append(nil, load.Mark{})}
	publish := func(s *server, channel *amqp.Channel, count int) (last *amqp.DeferredConfirmation, err error) {
		for i := 0; i < count && err == nil; i++ {
			last, err = channel.PublishWithDeferredConfirm("", s.queue, false, false, message)
		}
		return last, err
	}
	confirmed := func(s *server, channel *amqp.Channel, count int) error {
		last, err := publish(s, channel, count)
		if err == nil && !last.Wait() {
			err = errors.New("a message was refused")
		}
		return err
	}
	confirming := func(channel *amqp.Channel) error { return channel.Confirm(false) }
	for _, c := range []struct {
		title   string
		measure func(*server) (float64, error)
	}{
		{"a 1 MiB body", func(s *server) (float64, error) {
			return r.costOfRoute(amqpRoute(s.endpoint(amqpDoor), s.queue), 1<<20, s.process)
		}},
		{"a `basic.get`", func(s *server) (float64, error) {
			fill := func(channel *amqp.Channel) error {
				return errors.Join(confirming(channel), confirmed(s, channel, 2*calls))
			}
			return r.costOfCalls(s, 2*calls, fill, func(channel *amqp.Channel) error {
				delivery, found, err := channel.Get(s.queue, false)
				if !found {
					return errors.Join(err, errors.New("the queue was empty"))
				}
				return delivery.Ack(false)
			})
		}},
		{"a lone confirm", func(s *server) (float64, error) {
			return r.costOfCalls(s, calls, confirming, func(channel *amqp.Channel) error { return confirmed(s, channel, 1) })
		}},
		{"a small transaction", func(s *server) (float64, error) {
			return r.costOfCalls(s, calls, (*amqp.Channel).Tx, func(channel *amqp.Channel) error {
				_, err := publish(s, channel, 3)
				return errors.Join(err, channel.TxCommit())
			})
		}},
	} {
		if title := "CPU for " + c.title; s.chosen(title) {
			costs, err := r.medianCosts(title, servers, rounds, c.measure)
			if s.fail(title, err); err == nil && len(costs) > 1 {
				quorum, classic := costs[0]/costs[1], costs[0]/costs[2]
				s.judge(title, "0.33 of RabbitMQ's", max(quorum, classic) <= 0.33, "%.2f quorum, %.2f classic", quorum, classic)
			}
		}
	}
	return nil
}

func amqpRoute(at load.Endpoint, queue string) load.Route { return load.AMQP(at, "", queue, at, queue) }

// medianCosts has the servers take turns.
func (r *rig) medianCosts(title string, servers []*server, rounds int, measure func(*server) (float64, error)) (medians []float64, err error) {
	costs := make([][]float64, len(servers))
	for range max(1, rounds/r.shorten) {
		for i, s := range servers {
			each, err := measure(s)
			if err != nil {
				return nil, errors.Join(fmt.Errorf("%s: %w", s.name, err), r.logTails())
			}
			costs[i] = append(costs[i], each)
		}
	}
	var report []string
	for i, s := range servers {
		medians = append(medians, median(costs[i]))
		report = append(report, fmt.Sprintf("%s %.1f µs", s.name, medians[i]))
	}
	progress(r.row, "%-36s %s", title, strings.Join(report, ", "))
	return medians, nil
}

// brief writes a figure with two or three significant digits.
func brief(value float64) string {
	if value < 10 {
		return fmt.Sprintf("%.1f", value)
	}
	return grouped(value)
}
