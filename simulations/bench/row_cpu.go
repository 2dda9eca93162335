package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

// cost returns the microseconds of processor time that some processes spend on each operation of a job.
func cost(job func() (operations int64, err error), processes ...*process) (float64, error) {
	spent := func() (total time.Duration, err error) {
		for _, p := range processes {
			each, failure := groupCPU(p.command.Process.Pid)
			total, err = total+each, errors.Join(err, failure)
		}
		return total, err
	}
	before, errBefore := spent()
	operations, err := job()
	after, errAfter := spent()
	return float64((after - before).Microseconds()) / float64(max(operations, 1)), errors.Join(err, errBefore, errAfter)
}

// costOfRoute is the cost of a message's whole way: published, confirmed, delivered and acknowledged.
func (r *rig) costOfRoute(route load.Route, sizeBytes int, processes ...*process) (float64, error) {
	plan := r.plan(sizeBytes, 0, 1)
	plan.Window = min(max(8<<20/sizeBytes, 8), 1024)
	plan.MinAhead, plan.MaxAhead = 2*int64(plan.Window), 2*int64(plan.Window)
	return cost(func() (int64, error) {
		result, err := load.Run(r.ctx, route, plan)
		return result.Received, errors.Join(err, result.Fault())
	}, processes...)
}

// costOfCalls repeats a call that waits for its answer, on a queue that starts with some messages and is left empty.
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
		_, purgeErr := channel.QueuePurge(jobsQueue, false)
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
	if err != nil {
		return err
	}
	calls, message := 2000/s.shorten, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: load.NewBodies(1024, false).Append(nil, load.Mark{})}
	publish := func(channel *amqp.Channel, count int) (last *amqp.DeferredConfirmation, err error) {
		for i := 0; i < count && err == nil; i++ {
			last, err = channel.PublishWithDeferredConfirm("", jobsQueue, false, false, message)
		}
		return last, err
	}
	confirmed := func(channel *amqp.Channel, count int) error {
		last, err := publish(channel, count)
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
			return r.costOfRoute(jobsRoute(s.endpoint(amqpDoor)), 1<<20, s.process)
		}},
		{"a `basic.get`", func(s *server) (float64, error) {
			fill := func(channel *amqp.Channel) error {
				return errors.Join(confirming(channel), confirmed(channel, 2*calls))
			}
			return r.costOfCalls(s, 2*calls, fill, func(channel *amqp.Channel) error {
				delivery, found, err := channel.Get(jobsQueue, false)
				if !found {
					return errors.Join(err, errors.New("the queue was empty"))
				}
				return delivery.Ack(false)
			})
		}},
		{"a lone confirm", func(s *server) (float64, error) {
			return r.costOfCalls(s, calls, confirming, func(channel *amqp.Channel) error { return confirmed(channel, 1) })
		}},
		{"a small transaction", func(s *server) (float64, error) {
			return r.costOfCalls(s, calls, (*amqp.Channel).Tx, func(channel *amqp.Channel) error {
				_, err := publish(channel, 3)
				return errors.Join(err, channel.TxCommit())
			})
		}},
	} {
		if title := "CPU for " + c.title; s.chosen(title) {
			costs, err := r.medianCosts(title, servers, rounds, c.measure)
			if s.fail(title, err); err == nil && len(costs) > 1 {
				s.judge(title, "0.33 of RabbitMQ", costs[0] <= 0.33*costs[1], "%.2f (%s µs)", costs[0]/costs[1], brief(costs[0]))
			}
		}
	}
	return nil
}

func jobsRoute(at load.Endpoint) load.Route { return load.AMQP(at, "", jobsQueue, at, jobsQueue) }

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
