package wire

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire/predict"
	"github.com/ferrymq/ferry/store/varint"
)

// A predicted frame is compressed against the earlier ones of its history, which both ends of a session keep.
// It is one byte that names the history, a varint length, and the coded content.
const (
	predictedFlag = 0xc0
	restartFlag   = 0x20 // the history starts again with this frame
	slotMask      = 0x1f

	// Only batches of one priority arrive in order, so each priority has its own slots.
	priorities       = 3
	slotsPerPriority = 8
	batchSlots       = priorities * slotsPerPriority
	receiptsSlot     = slotMask

	// MaxPredictedBytes bounds the plain content of a predicted frame, and so the work of reading one.
	MaxPredictedBytes = 32 << 10
	// minPieceBytes is the least that a piece's three numbers take.
	minPieceBytes = 3

	// A lane keeps its slot until it has been idle this long. Lanes that took turns in one would learn nothing.
	slotIdle = time.Minute

	// Each session may start ownHistories, and all of a node's sessions spareHistories more between them.
	// Otherwise a hub that relays for many origins would fill every slot of every link.
	ownHistories, spareHistories = 3, 512
)

var errMalformedPrediction = errors.New("a predicted frame is malformed")

// batchHistory is what has been learned of one lane's batches. It takes about 60 KiB.
type batchHistory struct {
	head, piece, tail predict.Fields
	text              predict.Text
}

// Predictor makes the predicted frames of one stream of a session. Each frame that it returns must be sent, in order.
// Its zero value is ready.
type Predictor struct {
	Spares *Spares // with nil, it may fill all its slots

	started  int // histories
	slots    [batchSlots]slot
	receipts *predict.Fields
	record   []byte
	coded    []byte
}

// Spares counts the histories that a node's Predictors have beyond their own. Its zero value is ready.
type Spares struct{ lent atomic.Int32 }

// claim reports whether the Predictor may fill one more slot, and counts it.
func (p *Predictor) claim() bool {
	if p.Spares != nil && p.started >= ownHistories && p.Spares.lent.Add(1) > spareHistories {
		p.Spares.lent.Add(-1)
		return false
	}
	p.started++
	return true
}

// Close gives back the spare histories at the end of a session.
func (p *Predictor) Close() {
	if p.Spares != nil {
		p.Spares.lent.Add(-int32(max(p.started-ownHistories, 0)))
	}
}

// slot gives a history to one lane of one origin under one topology, and so to one vhost: the size of
// a frame tells how far it resembles those before it. The caller keeps out lanes that mix vhosts.
type slot struct {
	origin, lane string
	version      uint64
	usedAt       time.Time
	history      *batchHistory
}

// AppendBatch appends the frame of a batch whose plain content is within MaxPredictedBytes, unless no slot is free.
func (p *Predictor) AppendBatch(frames []byte, b *Batch, now time.Time) (_ []byte, ok bool) {
	first := int(b.Priority%priorities) * slotsPerPriority
	slots := p.slots[first:][:slotsPerPriority]
	at := slices.IndexFunc(slots, func(s slot) bool { return s.history != nil && s.origin == b.Origin && s.lane == b.Lane })
	restart := at < 0 || slots[at].version != b.TopologyVersion
	if at < 0 {
		if free := slices.IndexFunc(slots, func(s slot) bool { return s.history == nil }); free >= 0 && p.claim() {
			at = free
		}
	}
	if at < 0 {
		at = slices.IndexFunc(slots, func(s slot) bool { return s.history != nil && now.Sub(s.usedAt) > slotIdle })
	}
	if at < 0 {
		return frames, false
	}
	s, name := &slots[at], byte(first+at)
	if restart {
		*s, name = slot{origin: b.Origin, lane: b.Lane, version: b.TopologyVersion, history: new(batchHistory)}, name|restartFlag
	}
	s.usedAt = now
	coder, history := predict.NewWriter(p.coded[:0]), s.history
	p.record = b.appendHead(varint.Append(p.record[:0], uint64(len(b.Pieces))))
	history.head.Write(coder, p.record)
	for _, piece := range b.Pieces {
		p.record = varint.Append(p.record[:0], piece.Mark, Millis(piece.Age), uint64(len(piece.Data)))
		history.piece.Write(coder, p.record)
		history.text.Code(coder, piece.Data)
	}
	p.record = b.appendTail(p.record[:0])
	history.tail.Write(coder, p.record)
	return p.finish(frames, name, coder), true
}

// AppendReceipts appends a frame of what the function AppendReceipts made, which must be within MaxPredictedBytes.
func (p *Predictor) AppendReceipts(frames, content []byte) []byte {
	if p.receipts == nil {
		p.receipts = new(predict.Fields)
	}
	coder := predict.NewWriter(p.coded[:0])
	p.receipts.Write(coder, content)
	return p.finish(frames, receiptsSlot, coder)
}

func (p *Predictor) finish(frames []byte, name byte, coder *predict.Coder) []byte {
	p.coded = coder.Finish()
	return varint.AppendBytes(append(frames, predictedFlag|name), p.coded)
}

// histories is the reader's side of a Predictor.
type histories struct {
	batches  [batchSlots]*batchHistory
	receipts *predict.Fields
	record   []byte
}

// expand appends the plain content of a predicted frame to an empty buffer.
func (h *histories) expand(plain []byte, name byte, coded []byte) ([]byte, error) {
	coder, at := predict.NewReader(coded), name&slotMask
	switch {
	case at == receiptsSlot:
		if h.receipts == nil {
			h.receipts = new(predict.Fields)
		}
		return h.receipts.Read(coder, plain, MaxPredictedBytes)
	case at >= batchSlots || h.batches[at] == nil && name&restartFlag == 0:
		return nil, errMalformedPrediction
	case name&restartFlag != 0:
		h.batches[at] = new(batchHistory)
	}
	return h.expandBatch(plain, h.batches[at], coder)
}

func (h *histories) expandBatch(plain []byte, history *batchHistory, coder *predict.Coder) (_ []byte, err error) {
	if h.record, err = history.head.Read(coder, h.record[:0], MaxPredictedBytes); err != nil {
		return nil, err
	}
	head := varint.NewReader(h.record)
	count := head.Uint()
	if count > MaxPredictedBytes/minPieceBytes {
		return nil, errMalformedPrediction
	}
	plain = varint.Append(append(plain, head.Rest()...), count)
	var before uint64
	for range count {
		if h.record, err = history.piece.Read(coder, h.record[:0], minPieceBytes*binary.MaxVarintLen64); err != nil {
			return nil, err
		}
		r := varint.NewReader(h.record)
		mark, age, size := r.Uint(), r.Uint(), r.Uint()
		plain, before = varint.Append(plain, mark-before, age, size), mark
		if r.Err() != nil || size > MaxPredictedBytes || len(plain)+int(size) > MaxPredictedBytes {
			return nil, errMalformedPrediction
		}
		plain = append(plain, make([]byte, size)...)
		history.text.Code(coder, plain[len(plain)-int(size):])
	}
	return history.tail.Read(coder, plain, MaxPredictedBytes-len(plain))
}
