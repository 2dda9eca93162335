package traffic

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/transport/pace"
)

const (
	// Prediction takes about 0.2 µs a byte at each end, so a link that carries more than this does without.
	trickleBytesPerSecond = 12 << 10
	// smallBatchBytes is the most that is predicted on a link whose bytes are not scarce.
	smallBatchBytes = 2 << 10
)

// packer turns a session's batches into frames, and chooses how each is compressed.
type packer struct {
	compact       bool // the peer reads predicted and split frames
	predictor     wire.Predictor
	plain, packed []byte

	// owedBytes is how far the link has lately gone beyond a trickle.
	owedBytes float64
	packedAt  time.Time
}

// pack returns a frame that must be sent, and is valid until the next call. A thrifty link is one with a max_delay.
func (p *packer) pack(batch *wire.Batch, pacer *pace.Pacer, thrifty bool) (frame []byte, compressed bool, err error) {
	p.plain = wire.EndFrame(batch.Append(wire.StartFrame(p.plain, wire.KindBatch)))
	size, now := len(p.plain), time.Now()
	trickles, scarce := p.trickles(size, now), pacer.ShouldCompress(size) || thrifty
	predicted := false
	if p.compact && trickles && (scarce || size <= smallBatchBytes) && len(batch.Pieces) > 0 && !lanes.MixesVhosts(batch.Lane) {
		p.packed, predicted = p.predictor.AppendBatch(p.packed[:0], batch, now)
	}
	if !scarce && !predicted {
		return p.plain, false, nil
	}
	if !predicted {
		effort := wire.Quick
		if p.compact && pacer.HasTimeToSpare() {
			effort = wire.Thorough
		}
		if p.packed, err = wire.Compress(p.packed, p.plain, effort); err != nil {
			return nil, false, fmt.Errorf("compress a batch: %w", err)
		}
	}
	if scarce && !pacer.Compressed(size, len(p.packed)) && !predicted {
		return p.plain, false, nil
	}
	return p.packed, len(p.packed) < size, nil
}

// trickles counts a frame in, and reports whether the link is still quiet enough to predict it.
func (p *packer) trickles(size int, now time.Time) bool {
	p.owedBytes = max(p.owedBytes-now.Sub(p.packedAt).Seconds()*trickleBytesPerSecond, 0) + float64(size)
	p.owedBytes, p.packedAt = min(p.owedBytes, 2*wire.MaxPredictedBytes), now
	return p.owedBytes <= wire.MaxPredictedBytes
}
