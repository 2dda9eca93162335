package connector

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// producerOptions leave the producer idempotent, with no limit on its retries. It can tell Kafka that a record
// is a repeat only while it keeps that record, so the pump never gives up on one whose fate is unknown.
func producerOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.RequiredAcks(kgo.AllISRAcks()),
		// A failure takes the partition's later records with it only if they are buffered by then. Otherwise they would overtake.
		kgo.ManualFlushing(),
	}
}

// producer writes messages to a Kafka topic.
type producer struct {
	pump    *pump
	cluster *cluster
	// singly counts the messages to send one at a time. Kafka refuses a whole batch for one record.
	singly int
}

func (p *pump) produce(c *cluster) error {
	if _, err := c.describe(p.ctx); err != nil {
		return err
	}
	return p.dispatch(p.ctx, &producer{pump: p, cluster: c}, inOneLine)
}

// produced is Kafka's answer for one message.
type produced struct {
	parcel *parcel
	err    error
}

func (k *producer) send(ctx context.Context, held []*parcel) (failure error) {
	if k.singly > 0 {
		held, k.singly = held[:1], k.singly-1
	}
	answers, awaited := make(chan produced, len(held)), 0
	for _, each := range held {
		record, echo := k.pump.toRecord(each)
		if each.finished = echo; !echo {
			awaited++
			k.cluster.Produce(ctx, record, func(_ *kgo.Record, err error) { answers <- produced{each, err} })
		}
	}
	k.flush(ctx)
	for ; awaited > 0; awaited-- {
		var answer produced
		select {
		case answer = <-answers:
		case <-ctx.Done():
			return ctx.Err()
		}
		switch {
		case answer.err == nil:
			answer.parcel.finished = true
		case !faultsRecord(answer.err):
			failure = k.cluster.redacted(answer.err)
		case len(held) > 1:
			k.singly++
		default:
			answer.parcel.refuse(fmt.Sprintf("%s cannot take it: %s", k.pump.end.Broker, k.cluster.redacted(answer.err)))
		}
	}
	// Every record has its answer, so a new client repeats nothing. It also finds a topic that was made anew.
	if failure != nil {
		return &disconnection{failure}
	}
	return nil
}

// flush waits until every record has an answer or the context ends, and meanwhile keeps status true.
func (k *producer) flush(ctx context.Context) {
	flushed := make(chan error, 1)
	go func() { flushed <- k.cluster.Flush(ctx) }()
	for {
		select {
		case <-flushed:
			return
		case <-time.After(kafkaPatience):
			k.pump.health.failed(k.cluster.silence())
		}
	}
}

// faultsRecord reports whether Kafka, or the library, refused a batch for what is in it.
func faultsRecord(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) || errors.Is(err, kerr.InvalidRecord)
}
