package traffic

import (
	"cmp"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/transport/pace"
	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
	"github.com/ferrymq/ferry/store"
)

// defaultStripes fills 50 Mbit/s at 150 ms and 1% loss.
const defaultStripes = 64

// compressingShownFor is how long a link counts as compressing after a compressed batch.
const compressingShownFor = 10 * time.Second

// makeBundle stripes the session's batches, if both ends of the link can.
func (s *session) makeBundle() {
	if s.stripes = s.link.Stripes(); s.stripes == nil {
		return
	}
	var frames wire.FrameReader
	config := stripe.Config{
		First: timedStripe{s.stripes.First(), &s.reading}, NoteDue: s.receipts.Raise, Fail: s.link.Close,
		Settings: func() (int, bool) {
			settings := s.link.Settings()
			return cmp.Or(settings.Stripes, defaultStripes), settings.Metered
		},
		MayGoDirect: s.link.MayGoDirect, Doubler: s.stripes.Doubler(),
		Demand: func() (unsentBytes, capBitsPerSecond int64) {
			s.Store.Update(func(*store.Tx) { unsentBytes = s.Engine.UnsentBytes(s.peer) })
			return unsentBytes, s.capBitsPerSecond()
		},
		Deliver: func(frame []byte) error {
			content, found, err := frames.Open(frame, wire.KindBatch)
			if found {
				return s.receiveBatch(content, frames.WasPredicted())
			}
			if err == nil {
				content, found, err = frames.Open(frame, wire.KindProbe)
			}
			if found {
				return s.receiveProbe(content)
			}
			return err
		},
	}
	if s.stripes.Dialled() {
		config.Dial, config.DialDirect = s.stripes.Dial, s.link.DialDirect
	}
	s.bundle = stripe.New(s.link.Context(), config)
}

func (s *session) runBundle() error {
	if !s.stripes.Dialled() {
		defer s.stripes.Accept(s.bundle.Adopt)()
	}
	s.bundle.Run()
	return nil
}

// send keeps each priority in an order of its own, so that an urgent batch does not wait for a lost piece of a bulk one.
func (s *session) send(priority uint64, frame []byte) error {
	if s.bundle != nil {
		return s.bundle.Send(int(priority%stripe.Classes), frame)
	}
	_, err := s.link.Data().Write(frame)
	return err
}

func (s *session) appendNote(frames []byte) []byte {
	if s.bundle == nil {
		return frames
	}
	if note := s.bundle.Note(); note != nil {
		return wire.AppendFrame(frames, wire.KindStripes, note)
	}
	return frames
}

func (s *session) receiveNote(note []byte) error {
	if s.bundle == nil {
		return nil
	}
	return s.bundle.Hear(note)
}

func (s *session) linkState() pace.Link {
	settings := s.link.Settings()
	link := pace.Link{RTT: s.link.RTT(), CapBitsPerSecond: s.capBitsPerSecond(), Metered: settings.Metered}
	if s.stripes != nil {
		path := s.stripes.First().Path()
		link.LeastRTT, link.LostPackets = path.LeastRTT, path.LostPackets
		if link.CapBitsPerSecond > 0 {
			link.SentBytes = path.SentBytes + s.bundle.Stats().SentBytes
		}
	}
	return link
}
