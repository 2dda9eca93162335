package federation

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/transport/pace"
	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
	"github.com/ferrymq/ferry/federation/internal/wire"
	"github.com/ferrymq/ferry/store"
)

// session moves frames between one link and the engine, with one reader and one writer for each stream.
type session struct {
	*Member
	link     *mesh.Link
	peer     string
	batches  signal
	receipts signal
	// bundle spreads batches over the link's connections. Without one they go on its stream for messages.
	bundle  *stripe.Bundle
	stripes *transport.Stripes
	// compressedAt is when a batch was last sent compressed. It belongs to the store's lock.
	compressedAt time.Time
	arriving     wire.Batch
	reading      reading

	curbsDue, curbsTold bool         // under the store's lock
	capBits             atomic.Int64 // an operator's cap, each second
	recapped            signal
}

// watchRecovery closes its result once all that the store held at its start is on disk. A disk that fails may hold the end
// of the log only in the kernel's memory, and a receipt for that would let the origin forget what a power cut can still take.
func watchRecovery(s *store.Store) <-chan struct{} {
	recovered := make(chan struct{})
	if s.Health().Failing == nil {
		close(recovered)
	} else {
		s.Update(func(tx *store.Tx) { tx.AfterSync(func(*store.Tx) { close(recovered) }) })
	}
	return recovered
}

func (m *Member) serve(link *mesh.Link) {
	select {
	case <-m.recovered:
	case <-link.Context().Done():
		return
	}
	s := &session{Member: m, link: link, peer: link.Peer(), batches: newSignal(), receipts: newSignal(), recapped: newSignal()}
	s.reading.began = time.Now()
	s.makeBundle()
	m.store.Update(func(tx *store.Tx) {
		m.engine.LinkUp(tx, s.peer, s.batches.raise, s.receipts.raise)
		m.traffic[s.peer] = linkTraffic{m.traffic[s.peer].before, s}
		s.greetCurbs(tx)
		m.probes.LinkUp(s.peer)
		if m.host.Linked != nil {
			m.host.Linked(tx, s.peer)
		}
	})
	var loops sync.WaitGroup
	for _, loop := range []func(context.Context) error{s.sendBatches, s.receiveBatches, s.sendReceipts, s.receiveReceipts} {
		loops.Go(func() { link.Close(loop(link.Context())) })
	}
	loops.Wait()
	m.store.Update(func(tx *store.Tx) {
		m.traffic[s.peer] = linkTraffic{before: m.carried(s.peer)}
		m.engine.LinkDown(tx, s.peer)
	})
}

func (s signal) wait(ctx context.Context) error {
	select {
	case <-s:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *session) sendBatches(ctx context.Context) error {
	var (
		batch         wire.Batch
		plain, packed []byte
		pacer         pace.Pacer
		compressedAt  time.Time
	)
	for {
		select {
		case <-s.recapped:
			pacer = pace.Pacer{} // nothing is owed to the old cap
		default:
		}
		s.stirred.raise()
		pacer.Observe(time.Now(), s.linkState())
		var found bool
		var probe []byte
		var priority uint64
		s.store.Update(func(tx *store.Tx) {
			probe, priority = s.probes.NextProbe(tx, s.peer)
			found = probe == nil && s.engine.NextBatch(tx, s.peer, pacer.BatchBytes(), &batch)
			s.compressedAt = compressedAt
		})
		if probe != nil {
			if err := s.sendProbe(ctx, priority, probe); err != nil {
				return err
			}
			continue
		}
		if !found {
			if err := s.batches.wait(ctx); err != nil {
				return err
			}
			continue
		}
		plain = wire.EndFrame(batch.Append(wire.StartFrame(plain, wire.KindBatch)))
		clear(batch.Pieces) // they pin the store's buffers
		frame := plain
		if pacer.ShouldCompress(len(plain)) {
			var err error
			if packed, err = wire.Compress(packed, plain); err != nil {
				return fmt.Errorf("compress a batch: %w", err)
			}
			if pacer.Compressed(len(plain), len(packed)) {
				frame, compressedAt = packed, time.Now()
			}
		}
		// The neighbour must have the topology that chose these destinations before it judges the batch.
		if err := s.link.WaitCurrent(ctx); err != nil {
			return err
		}
		began := time.Now()
		if err := s.send(batch.Priority, frame); err != nil {
			return err
		}
		// A cap is served after the write, so that the next batch is chosen as late as possible.
		if pause := pacer.Wrote(len(frame), began, time.Now()); pause > 0 {
			select {
			case <-time.After(pause):
			case <-s.recapped:
				pacer = pace.Pacer{}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

func (s *session) receiveBatches(context.Context) error {
	if s.bundle != nil {
		return s.runBundle()
	}
	frames := wire.NewFrameReader(notingReader{s.link.Data(), &s.reading})
	for {
		kind, content, err := frames.NextOf(wire.KindBatch, wire.KindProbe)
		if err == nil && kind == wire.KindProbe {
			err = s.takeProbe(content)
		} else if err == nil {
			err = s.takeBatch(content)
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) takeBatch(content []byte) error {
	s.reading.noteWhole()
	err := s.arriving.Decode(content)
	if err != nil {
		return fmt.Errorf("a batch from %s is malformed: %w", s.peer, err)
	}
	for ctx, taken := s.link.Context(), false; !taken; {
		if err := s.store.WaitHeadroom(ctx); err != nil {
			return err
		}
		s.store.Update(func(tx *store.Tx) {
			if taken = s.mayReceive(); taken {
				err = s.engine.Receive(tx, s.peer, &s.arriving)
			}
		})
		if !taken {
			patient, cancel := context.WithTimeout(ctx, roomPatience)
			_ = s.store.WaitRoom(patient) // a lasting error is WaitHeadroom's too
			if cancel(); ctx.Err() != nil {
				return ctx.Err()
			}
		}
	}
	if err != nil {
		return fmt.Errorf("a batch from %s was refused: %w", s.peer, err)
	}
	return nil
}

// mayReceive is asked under the store's lock, so that many links cannot all take the last room.
func (s *session) mayReceive() bool {
	return s.store.HasRoom() || s.store.HasHeadroom() && s.lendsReserve()
}

// lendsReserve reports whether the disk is full of backlog for sites that are up, and so lends links half
// its reserve. Otherwise two that are full of backlog for each other would wait for ever.
func (m *Member) lendsReserve() bool { return m.engine.SendableBytes() > m.store.Health().LiveBytes/8 }

func (s *session) sendReceipts(ctx context.Context) error {
	var receipts []wire.Receipt
	var frame, content []byte
	for {
		if len(receipts) < wire.MaxReceipts {
			if err := s.receipts.wait(ctx); err != nil {
				return err
			}
		}
		s.store.Update(func(tx *store.Tx) {
			frame = s.probes.AppendReports(tx, s.peer, s.appendCurbs(tx, frame[:0]))
			receipts = s.engine.NextReceipts(s.peer, receipts[:0])
		})
		if len(receipts) > 0 {
			content = wire.AppendReceipts(content[:0], receipts)
			frame = wire.AppendFrame(frame, wire.KindReceipts, content)
		}
		if frame = s.appendNote(frame); len(frame) == 0 {
			continue
		}
		if _, err := s.link.Receipts().Write(frame); err != nil {
			return err
		}
	}
}

func (s *session) receiveReceipts(context.Context) error {
	frames := wire.NewFrameReader(s.link.Receipts())
	var receipts []wire.Receipt
	for {
		kind, content, err := frames.NextOf(wire.KindReceipts, wire.KindStripes, wire.KindCurbs, wire.KindHop)
		if err != nil {
			return err
		}
		switch kind {
		case wire.KindStripes:
			err = s.hearNote(content)
		case wire.KindHop:
			err = s.hearHop(content)
		case wire.KindCurbs:
			err = s.hearCurbs(content)
		default:
			if receipts, err = wire.DecodeReceipts(receipts[:0], content); err != nil {
				return fmt.Errorf("receipts from %s are malformed: %w", s.peer, err)
			}
			s.store.Update(func(tx *store.Tx) { s.engine.Receipts(tx, s.peer, receipts) })
		}
		if err != nil {
			return err
		}
	}
}
