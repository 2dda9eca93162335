package federation

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/pace"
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
}

func (m *Member) serve(link *mesh.Link) {
	s := &session{Member: m, link: link, peer: link.Peer(), batches: newSignal(), receipts: newSignal()}
	m.store.Update(func(tx *store.Tx) { m.engine.LinkUp(tx, s.peer, s.batches.raise, s.receipts.raise) })
	var loops sync.WaitGroup
	for _, loop := range []func(context.Context) error{s.sendBatches, s.receiveBatches, s.sendReceipts, s.receiveReceipts} {
		loops.Go(func() { link.Close(loop(link.Context())) })
	}
	loops.Wait()
	m.store.Update(func(tx *store.Tx) {
		m.sentBefore[s.peer] += m.engine.SentMessages(s.peer)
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
	)
	for {
		settings := s.link.Settings()
		pacer.Observe(s.link.RTT(), settings.BitsPerSecond, settings.Metered)
		found := false
		s.store.Update(func(tx *store.Tx) { found = s.engine.NextBatch(tx, s.peer, pacer.BatchBytes(), &batch) })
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
				frame = packed
			}
		}
		// The neighbour must have the topology that chose these destinations before it judges the batch.
		if err := s.link.WaitCurrent(ctx); err != nil {
			return err
		}
		began := time.Now()
		if _, err := s.link.Data().Write(frame); err != nil {
			return err
		}
		// A cap is served after the write, so that the next batch is chosen as late as possible.
		if pause := pacer.Wrote(len(frame), began, time.Now()); pause > 0 {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

func (s *session) receiveBatches(ctx context.Context) error {
	frames := wire.NewFrameReader(s.link.Data())
	var batch wire.Batch
	for {
		content, err := frames.Next(wire.KindBatch)
		if err != nil {
			return err
		}
		if err := batch.Decode(content); err != nil {
			return fmt.Errorf("a batch from %s is malformed: %w", s.peer, err)
		}
		if err := s.store.WaitRoom(ctx); err != nil {
			return err
		}
		s.update(func(tx *store.Tx) { err = s.engine.Receive(tx, s.peer, &batch) })
		if err != nil {
			return fmt.Errorf("a batch from %s was refused: %w", s.peer, err)
		}
	}
}

func (s *session) sendReceipts(ctx context.Context) error {
	var receipts []wire.Receipt
	var frame []byte
	for {
		if len(receipts) < wire.MaxReceipts {
			if err := s.receipts.wait(ctx); err != nil {
				return err
			}
		}
		s.store.Update(func(*store.Tx) { receipts = s.engine.NextReceipts(s.peer, receipts[:0]) })
		if len(receipts) == 0 {
			continue
		}
		frame = wire.EndFrame(wire.AppendReceipts(wire.StartFrame(frame, wire.KindReceipts), receipts))
		if _, err := s.link.Receipts().Write(frame); err != nil {
			return err
		}
	}
}

func (s *session) receiveReceipts(context.Context) error {
	frames := wire.NewFrameReader(s.link.Receipts())
	var receipts []wire.Receipt
	for {
		content, err := frames.Next(wire.KindReceipts)
		if err != nil {
			return err
		}
		if receipts, err = wire.DecodeReceipts(receipts[:0], content); err != nil {
			return fmt.Errorf("receipts from %s are malformed: %w", s.peer, err)
		}
		s.update(func(tx *store.Tx) { s.engine.Receipts(tx, s.peer, receipts) })
	}
}
