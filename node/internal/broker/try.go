package broker

import (
	"context"
	"errors"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/store"
)

// ErrWouldBlock says that a message must wait for the disk or a backlog. The client has not been told.
var ErrWouldBlock = errors.New("publishing would block")

// TryPublish is Publish, but stops with ErrWouldBlock where that blocks.
func (s *Channel) TryPublish(ctx context.Context, batch []Publication) (taken int, err error) {
	s.impatient = true
	defer func() { s.impatient = false }()
	return s.publishAll(ctx, batch)
}

// TryOffer is the same for Offer.
func (s *Channel) TryOffer(ctx context.Context, batch []Publication) (taken int, err error) {
	s.impatient = true
	defer func() { s.impatient = false }()
	return s.Offer(ctx, batch)
}

// awaitDisk lets an impatient session wait only for a disk that is busy.
func (s *Channel) awaitDisk(ctx context.Context, draining func() bool, block func(reason string)) error {
	b := s.client.broker
	if b.store.HasRoom() {
		return nil
	}
	var exempt bool
	if b.store.Update(func(*store.Tx) { exempt = draining() }); exempt && b.store.Health().Failing == nil {
		return nil
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	if s.impatient {
		block = func(string) { giveUp(ErrWouldBlock) }
	}
	switch err := b.awaitDisk(ctx, block); {
	case err == nil:
		return nil
	case errors.Is(context.Cause(ctx), ErrWouldBlock):
		return ErrWouldBlock
	default:
		return errs.Newf(errs.Unavailable, "cannot store messages: %v", err)
	}
}
