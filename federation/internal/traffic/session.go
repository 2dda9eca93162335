package traffic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/lanes/notary"
	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/trace"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/transport/pace"
	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

// session moves frames between one link and the engine, with one reader and one writer for each stream.
type session struct {
	*Driver
	link     *mesh.Link
	peer     string
	batches  wake.Signal
	receipts wake.Signal
	// bundle spreads batches over the link's connections. Without one they go on its stream for messages.
	bundle  *stripe.Bundle
	stripes *transport.Stripes
	// compressedAt is when a batch was last sent compressed. It belongs to the store's lock.
	compressedAt time.Time
	arriving     wire.Batch
	reading      reading
	holdup       holdup
	trickling    atomic.Bool   // the last batch to arrive was predicted
	verifier     notary.Notary // of the batches that arrive
	probes       trace.Codec

	overridesDue, overridesSent bool         // under the store's lock
	capBits                     atomic.Int64 // an operator's cap, each second
	recapped                    wake.Signal
}

// Serve carries lanes over a link until it ends.
func (d *Driver) Serve(link *mesh.Link) {
	select {
	case <-d.recovered:
	case <-link.Context().Done():
		return
	}
	s := &session{Driver: d, link: link, peer: link.Peer(), batches: wake.NewSignal(), receipts: wake.NewSignal(), recapped: wake.NewSignal()}
	s.verifier, s.probes = s.newNotary(), trace.Codec{Signer: d.Signer, Site: d.Site, Peer: s.peer}
	s.reading.began = time.Now()
	s.makeBundle()
	d.Store.Update(func(tx *store.Tx) {
		d.Engine.LinkUp(tx, s.peer, s.batches.Raise, s.receipts.Raise)
		d.sessions[s.peer] = s
		s.startOverrides(tx)
		d.Tracer.LinkUp(s.peer)
		if d.Linked != nil {
			d.Linked(tx, s.peer)
		}
	})
	var loops sync.WaitGroup
	for _, loop := range []func(context.Context) error{s.sendBatches, s.receiveBatches, s.sendReceipts, s.receiveReceipts} {
		loops.Go(func() { link.Close(loop(link.Context())) })
	}
	loops.Wait()
	d.Store.Update(func(tx *store.Tx) {
		d.earlier[s.peer] = d.Stats(s.peer)
		delete(d.sessions, s.peer)
		d.Engine.LinkDown(tx, s.peer)
	})
}

func (s *session) newNotary() notary.Notary {
	return notary.Notary{Signer: s.Signer, Site: s.Site, Peer: s.peer, Clock: s.Store.WallClock}
}

func (s *session) sendBatches(ctx context.Context) error {
	var (
		batch        wire.Batch
		packer       = packer{compact: s.link.Compact(), predictor: wire.Predictor{Spares: &s.spares}}
		pacer        pace.Pacer
		compressedAt time.Time
		signer       = s.newNotary()
		signed       bool // the last batch was
	)
	defer packer.predictor.Close()
	for {
		select {
		case <-s.recapped:
			pacer = pace.Pacer{} // nothing is owed to the old cap
		default:
		}
		s.Active.Raise()
		pacer.Observe(time.Now(), s.linkState())
		limitBytes := pacer.BatchBytes()
		if signed {
			limitBytes = pacer.SignedBatchBytes()
		}
		var found bool
		var probe *trace.Probe
		var priority uint64
		var gathered <-chan time.Time
		s.Store.Update(func(tx *store.Tx) {
			probe, priority = s.Tracer.NextProbe(tx, s.peer)
			found = probe == nil && s.Engine.NextBatch(tx, s.peer, limitBytes, &batch)
			batch.BuiltAt = time.Since(s.reading.began)
			s.compressedAt = compressedAt
			if until := s.Engine.GathersUntil(s.peer); !found && until != 0 {
				gathered = time.After(until - tx.Now())
			}
		})
		if probe != nil {
			if err := s.sendProbe(ctx, priority, s.probes.EncodeProbe(*probe)); err != nil {
				return err
			}
			continue
		}
		if !found {
			select {
			case <-s.batches:
			case <-gathered:
			case <-ctx.Done():
				return ctx.Err()
			}
			continue
		}
		signed = signer.SignBatch(&batch)
		frame, compressed, err := packer.pack(&batch, &pacer, s.link.Settings().MaxDelay > 0)
		if err != nil {
			return err
		}
		clear(batch.Pieces) // they pin the store's buffers
		if compressed {
			compressedAt = time.Now()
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
	frames := wire.NewFrameReader(timedReader{s.link.Data(), &s.reading})
	for {
		kind, content, err := frames.NextOf(wire.KindBatch, wire.KindProbe)
		if err == nil && kind == wire.KindProbe {
			err = s.receiveProbe(content)
		} else if err == nil {
			err = s.receiveBatch(content, frames.WasPredicted())
		}
		if err != nil {
			return err
		}
	}
}

// receiveBatch gives a batch to the engine once the disk has room, in as many transactions as the engine needs.
func (s *session) receiveBatch(content []byte, predicted bool) error {
	s.reading.noteWhole()
	agedAt := time.Now()
	err := s.arriving.Decode(content)
	if err != nil {
		return fmt.Errorf("a batch from %s is malformed: %w", s.peer, err)
	}
	s.arriving.Trickle = predicted
	s.trickling.Store(predicted)
	s.verifier.VerifyBatch(&s.arriving)
	if s.Prepare != nil {
		done := s.Prepare(lanes.Arrivals(s.Site, s.peer, &s.arriving))
		defer done()
	}
	for ctx, hadRoom := s.link.Context(), false; !hadRoom || errors.Is(err, lanes.ErrUnfinished); {
		if err := s.Store.WaitHeadroom(ctx); err != nil {
			return err
		}
		s.Store.Update(func(tx *store.Tx) {
			if hadRoom = s.mayReceive(); hadRoom {
				s.holdup.age(&s.arriving, time.Since(agedAt))
				s.verifier.LimitWaits(&s.arriving)
				agedAt = time.Now()
				err = s.Engine.Receive(tx, s.peer, &s.arriving)
			}
		})
		if !hadRoom {
			limited, cancel := context.WithTimeout(ctx, roomTimeout)
			_ = s.Store.WaitRoom(limited) // a lasting error is WaitHeadroom's too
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
	return s.Store.HasRoom() || s.Store.HasHeadroom() && LendsReserve(s.Store, s.Engine)
}

func (s *session) sendReceipts(ctx context.Context) error {
	var (
		receipts       []wire.Receipt
		frame, content []byte
		predictor      wire.Predictor
		delay          receiptDelay
		due            <-chan time.Time // while receipts wait
		signer         = s.newNotary()
	)
	for {
		mayWait := false
		if len(receipts) < wire.MaxReceipts {
			select {
			case <-s.receipts:
				mayWait = true
			case <-due:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		var reports []trace.Report
		frame, receipts, due = s.appendNote(frame[:0]), receipts[:0], nil
		s.Store.Update(func(tx *store.Tx) {
			frame, reports = s.appendOverrides(tx, frame), s.Tracer.NextReports(tx, s.peer)
			if mayWait && s.Engine.ReceiptsMayWait(s.peer) {
				// Receipts go along with any other frame.
				if wait := delay.arrive(time.Now()); wait > 0 && len(frame) == 0 && len(reports) == 0 {
					due = time.After(wait)
					return
				}
			}
			receipts = s.Engine.NextReceipts(s.peer, receipts)
		})
		if frame = s.probes.AppendReports(frame, reports); len(receipts) > 0 {
			signer.SignReceipts(receipts)
			content, delay.sentAt = wire.AppendReceipts(content[:0], receipts), time.Now()
			if s.trickling.Load() && len(content) <= smallBatchBytes {
				frame = predictor.AppendReceipts(frame, content)
			} else {
				frame = wire.AppendFrame(frame, wire.KindReceipts, content)
			}
		}
		if len(frame) == 0 {
			continue
		}
		if _, err := s.link.Receipts().Write(frame); err != nil {
			return err
		}
	}
}

func (s *session) receiveReceipts(context.Context) error {
	frames, verifier := wire.NewFrameReader(s.link.Receipts()), s.newNotary()
	var receipts []wire.Receipt
	for {
		kind, content, err := frames.NextOf(wire.KindReceipts, wire.KindStripes, wire.KindOverrides, wire.KindHop)
		if err != nil {
			return err
		}
		switch kind {
		case wire.KindStripes:
			err = s.receiveNote(content)
		case wire.KindHop:
			err = s.receiveHop(content)
		case wire.KindOverrides:
			err = s.receiveOverrides(content)
		default:
			if receipts, err = wire.DecodeReceipts(receipts[:0], content); err != nil {
				return fmt.Errorf("receipts from %s are malformed: %w", s.peer, err)
			}
			verifier.VerifyReceipts(receipts)
			s.Store.Update(func(tx *store.Tx) { s.Engine.Receipts(tx, s.peer, receipts) })
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) sendProbe(ctx context.Context, priority uint64, content []byte) error {
	if err := s.link.WaitCurrent(ctx); err != nil {
		return err
	}
	return s.send(priority, wire.AppendFrame(nil, wire.KindProbe, content))
}

func (s *session) receiveProbe(content []byte) error {
	probe, err := s.probes.DecodeProbe(content)
	if err != nil {
		return fmt.Errorf("a probe from %s is malformed: %w", s.peer, err)
	}
	s.Store.Update(func(tx *store.Tx) { s.Tracer.Arrive(tx, s.peer, probe) })
	s.Wake.Raise()
	return nil
}

func (s *session) receiveHop(content []byte) error {
	report, err := s.probes.DecodeReport(content)
	if err != nil {
		return fmt.Errorf("a probe's report from %s is malformed: %w", s.peer, err)
	}
	s.Store.Update(func(tx *store.Tx) { s.Tracer.Hear(tx, report) })
	return nil
}
