package connector

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// A value under offsetsPrefix, in its first format, is a topic's id in 16 bytes, and then for each partition
// its number in 4, the leader epoch of the last record stored in 4, and the next offset in 8.
const (
	offsetsPrefix  = "outside/kafka/1/"
	partitionBytes = 16
)

func consumerOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(windowBytes), kgo.MaxConcurrentFetches(4), kgo.FetchMaxWait(time.Second / 2),
		// If Kafka has lost the place, a repeat is better than a loss.
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
	}
}

// offsets is how far a topic has been read. The id tells a topic from an earlier one of its name; Kafka before 2.8 gives none.
type offsets struct {
	topicID [16]byte
	next    map[int32]kgo.EpochOffset
}

func decodeOffsets(value []byte) offsets {
	o := offsets{next: map[int32]kgo.EpochOffset{}}
	for entry := range slices.Chunk(value[copy(o.topicID[:], value):], partitionBytes) {
		if len(entry) == partitionBytes {
			o.next[int32(binary.BigEndian.Uint32(entry))] = kgo.EpochOffset{Epoch: int32(binary.BigEndian.Uint32(entry[4:])), Offset: int64(binary.BigEndian.Uint64(entry[8:]))}
		}
	}
	return o
}

func (o offsets) encode() []byte {
	value := o.topicID[:]
	for _, partition := range slices.Sorted(maps.Keys(o.next)) {
		value = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(value, uint32(partition)), uint32(o.next[partition].Epoch))
		value = binary.BigEndian.AppendUint64(value, uint64(o.next[partition].Offset))
	}
	return value
}

// fetcher reads every partition of a topic, in no consumer group. Messages and the offsets after them
// are one record of the log, so no crash can repeat or skip any. While the lane is full it just waits.
type fetcher struct {
	pump    *pump
	cluster *cluster
	client  *broker.Client
	session *broker.Channel
	key     string // leaves out the address, so that a cluster which moves is not read again
	offsets offsets
	reading map[int32]bool
}

func (p *pump) fetch(c *cluster) error {
	client, err := p.Broker.Connect(broker.DefaultVhost)
	if err != nil {
		return err
	}
	defer client.Close()
	f := &fetcher{
		pump: p, cluster: c, client: client, session: client.NewChannel(0), reading: map[int32]bool{},
		key: offsetsPrefix + string(message.AppendNames(nil, p.end.Staging, p.end.Topic)),
	}
	p.Store.Update(func(tx *store.Tx) {
		value, _ := tx.Get(f.key)
		f.offsets = decodeOffsets(value)
	})
	for err == nil {
		if err = f.discover(); err == nil {
			p.health.connected()
			err = f.readFor(kafkaPatience)
		}
	}
	return err
}

// discover starts on the partitions that are not being read. It also shows whether Kafka is still there.
func (f *fetcher) discover() error {
	topic, err := f.cluster.describe(f.pump.ctx)
	if err != nil {
		return err
	}
	if none := [16]byte{}; topic.TopicID != none {
		if f.offsets.topicID != none && f.offsets.topicID != topic.TopicID {
			if len(f.reading) > 0 {
				return errors.New("its topic has been replaced")
			}
			f.pump.health.logger.Warn("a Kafka topic has been replaced, and is read from its start", "topic", f.cluster.topic)
			clear(f.offsets.next)
		}
		f.offsets.topicID = topic.TopicID
	}
	added := map[int32]kgo.Offset{}
	for _, each := range topic.Partitions {
		if f.reading[each.Partition] {
			continue
		}
		f.reading[each.Partition], added[each.Partition] = true, kgo.NewOffset().AtStart()
		if next, known := f.offsets.next[each.Partition]; known {
			added[each.Partition] = kgo.NewOffset().At(next.Offset).WithEpoch(next.Epoch)
		}
	}
	if len(added) > 0 {
		f.cluster.AddConsumePartitions(map[string]map[int32]kgo.Offset{f.cluster.topic: added})
	}
	return nil
}

func (f *fetcher) readFor(period time.Duration) error {
	ctx, cancel := context.WithTimeout(f.pump.ctx, period)
	defer cancel()
	for ctx.Err() == nil {
		fetches := f.cluster.PollRecords(ctx, windowMessages)
		if records := fetches.Records(); len(records) > 0 {
			if err := f.store(records); err != nil {
				return err
			}
			f.pump.health.working()
		}
		for _, fault := range fetches.Errors() {
			if _, lost := errors.AsType[*kgo.ErrDataLoss](fault.Err); lost {
				f.pump.health.logger.Warn("Kafka has lost records that a shovel had read", "error", fault.Err)
			} else if !errors.Is(fault.Err, ctx.Err()) {
				return fault.Err
			}
		}
	}
	// The library hides a failure to reach one partition's leader.
	if fault := f.cluster.lastFault.Swap(nil); fault != nil && *fault != nil {
		f.pump.health.failed(f.cluster.redacted(*fault))
	} else if f.pump.ctx.Err() == nil {
		f.pump.health.working()
	}
	return f.pump.ctx.Err()
}

// store puts records on the lane. It halves a run that cannot go in whole, down to the records that must be parked.
func (f *fetcher) store(records []*kgo.Record) error {
	var batch []broker.Publication
	var last message.Message
	var err error
	for i := 0; i < len(records) && err == nil; i++ {
		var echo bool
		if last, echo, err = f.pump.fromRecord(records[i]); !echo {
			batch = append(batch, broker.Publication{Message: last})
		}
	}
	unfit := err != nil
	if !unfit {
		_, err = f.session.Publish(f.pump.ctx, batch, broker.PublishOptions{Atomic: &broker.Atomic{Along: func(tx *store.Tx) error {
			// A new topology stops the pump under this same lock. After that the messages might go nowhere.
			if err := f.pump.ctx.Err(); err != nil {
				return err
			}
			f.advance(tx, records)
			records = nil // whatever fails now, they must not be stored again
			return nil
		}}})
		f.client.Take(nil) // notices that publishing was blocked
		_, invalid := errors.AsType[*broker.InvalidMessage](err)
		unfit = invalid && neverFits(err)
	}
	switch half := len(records) / 2; {
	case err == nil || f.pump.ctx.Err() != nil:
	case half > 0:
		if err = f.store(records[:half]); err == nil {
			err = f.store(records[half:])
		}
	case unfit:
		err = f.park(records, last, err)
	}
	return err
}

func (f *fetcher) park(records []*kgo.Record, m message.Message, cause error) (err error) {
	if err := f.pump.Store.WaitHeadroom(f.pump.ctx); err != nil {
		return err
	}
	reason := printable(fmt.Sprintf("offset %d of partition %d cannot enter the lane: %s", records[0].Offset, records[0].Partition, cause))
	f.pump.Store.Update(func(tx *store.Tx) {
		if f.pump.Park(tx, f.pump.end.Lane, reason, m) {
			f.advance(tx, records)
		} else {
			err = fmt.Errorf("there is no room to park a message: %s", reason)
		}
	})
	return err
}

func (f *fetcher) advance(tx *store.Tx, records []*kgo.Record) {
	for _, record := range records {
		f.offsets.next[record.Partition] = kgo.EpochOffset{Epoch: record.LeaderEpoch, Offset: record.Offset + 1}
	}
	tx.Put(f.key, f.offsets.encode())
}
