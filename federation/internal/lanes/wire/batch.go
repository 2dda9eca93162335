package wire

import (
	"errors"
	"math"
	"time"

	"github.com/ferrymq/ferry/store/varint"
)

// A position counts the messages of one stream that are for one destination.
// Message n ends at position n*Stride. A large message travels in pieces, and
// those before its last take the positions just below that.
const (
	Stride      = 1 << 16
	maxPosition = math.MaxInt64
)

// A message above WholeBytes is cut into pieces, so that it resumes part-way and others can pass it.
// The limits also bound what a receiver holds of an unfinished message.
const (
	WholeBytes       = 32 << 10
	PieceBytes       = 16 << 10
	maxMessagePieces = 1 << 14
	MaxMessageBytes  = maxMessagePieces * PieceBytes
)

// Limits on one batch.
const (
	MaxVia    = 64
	MaxPieces = 1 << 14
	MaxRanges = 1 << 14
	MaxItems  = 1 << 17 // pieces, counted once for each range that lists them
)

// Stream is what one lane of one site carried between two of its starts.
type Stream struct {
	Origin string
	Lane   string
	Epoch  uint64 // random, and never 0
}

// Batch carries pieces of one stream, each once, and says whom they are for.
type Batch struct {
	Stream
	Priority        uint64
	TopologyVersion uint64   // the sender's, which is at least the one that chose the destinations
	Via             []string // the relays that the pieces have passed
	Ranges          []Range
	Pieces          []Piece
	BuiltAt         time.Duration // when the pieces had their ages, since the sender's session began; 0 if unknown
	Hurry           bool          // the origin's backlog is near a limit, so neither the batch nor its receipts may be held back

	Trickle bool // the receiver's own note that its receipts may wait, which is never sent
}

// Piece is a message, or part of a large one.
type Piece struct {
	Mark uint64 // see NewMark
	Age  time.Duration
	Data []byte // empty if the origin's copy is damaged

	Prepared any // the receiver's own note, which is never sent
}

// saltBits is how many bits of a mark are random.
const saltBits = 24

// NewMark makes a piece's mark from its number in the stream, some random bits, and whether it continues the piece before it.
func NewMark(number, salt uint64, continues bool) uint64 {
	return (number<<saltBits|salt%(1<<saltBits))<<1 | Bit(continues)
}

// Tag is the random part of a mark, which tells apart two pieces that were given one position. It is never 0.
func Tag(mark uint64) uint64 { return mark>>1%(1<<saltBits) + 1 }

// Tag is that of the piece's mark, or 0 if the piece stands in for a damaged one.
func (p Piece) Tag() uint64 {
	if len(p.Data) == 0 {
		return 0
	}
	return Tag(p.Mark)
}

// Continues reports whether the piece is a later part of a message.
func (p Piece) Continues() bool { return p.Mark&1 == 1 }

// Ending says where an earlier stream of the same lane ended for a destination. The zero Ending means there was none.
type Ending struct {
	Epoch    uint64
	Position uint64
}

// Progress is what a destination has acknowledged.
type Progress struct {
	Position uint64 // a whole number of messages
	Missed   uint64 // messages up to there that the origin had skipped
	Damaged  uint64 // and those that its disk had damaged
	Tag      uint64 // of the piece at Position, or 0 if that is not known
}

// Range says: these runs are everything in (From, Through] for To. One that
// covers nothing is a probe, and only asks for a receipt.
type Range struct {
	To           string
	Attempt      uint64
	Previous     Ending
	PreviousDone bool // To has acknowledged all of Previous
	Floor        Progress
	From         uint64
	Through      uint64
	Runs         []Run
	Proof
	Trust
}

// Run lists Count pieces. Each lies PositionStep past the position before it, and
// PieceStep past the piece before it; a range starts from From, and before the first piece.
type Run struct {
	PositionStep uint64
	PieceStep    uint64
	Count        uint64
}

// Add lists one more piece, and reports whether that took a new run.
func (c *Range) Add(positionStep, pieceStep uint64) bool {
	c.Through += positionStep
	if n := len(c.Runs) - 1; n >= 0 && c.Runs[n].PositionStep == positionStep && c.Runs[n].PieceStep == pieceStep {
		c.Runs[n].Count++
		return false
	}
	c.Runs = append(c.Runs, Run{positionStep, pieceStep, 1})
	return true
}

// Items yields the position of each listed piece, and its index in the batch.
func (c *Range) Items(yield func(position uint64, piece int) bool) {
	position, piece := c.From, -1
	for _, run := range c.Runs {
		for range run.Count {
			position, piece = position+run.PositionStep, piece+int(run.PieceStep)
			if !yield(position, piece) {
				return
			}
		}
	}
}

func (s Stream) append(dst []byte) []byte {
	return varint.Append(varint.AppendStrings(dst, s.Origin, s.Lane), s.Epoch)
}

func readStream(r *varint.Reader) Stream {
	stream := Stream{Origin: ReadName(r), Lane: ReadName(r), Epoch: r.Uint()}
	if stream.Epoch == 0 {
		r.Fail(errors.New("a stream has no epoch"))
	}
	return stream
}

func readProgress(r *varint.Reader) Progress {
	messages, missed, damaged := r.Uint(), r.Uint(), r.Uint()
	if messages > maxPosition/Stride || missed > messages || damaged > messages {
		r.Fail(errors.New("an acknowledgement is out of range"))
		return Progress{}
	}
	return Progress{Position: messages * Stride, Missed: missed, Damaged: damaged}
}

// Append appends the batch's wire form.
func (b *Batch) Append(dst []byte) []byte {
	dst = varint.Append(b.appendHead(dst), uint64(len(b.Pieces)))
	var mark uint64
	for _, piece := range b.Pieces {
		dst = varint.Append(dst, piece.Mark-mark, Millis(piece.Age), uint64(len(piece.Data)))
		dst, mark = append(dst, piece.Data...), piece.Mark
	}
	return b.appendTail(dst)
}

// appendHead appends what comes before the pieces.
func (b *Batch) appendHead(dst []byte) []byte {
	return varint.AppendStrings(varint.Append(b.append(dst), b.Priority, b.TopologyVersion, uint64(len(b.Via))), b.Via...)
}

// appendTail appends what comes after the pieces.
func (b *Batch) appendTail(dst []byte) []byte {
	dst = varint.Append(dst, uint64(len(b.Ranges)))
	for _, c := range b.Ranges {
		dst = varint.Append(varint.AppendStrings(dst, c.To), c.Attempt, c.Previous.Epoch, c.Previous.Position/Stride, Bit(c.PreviousDone),
			c.Floor.Position/Stride, c.Floor.Missed, c.Floor.Damaged, c.From-c.Floor.Position, c.Through-c.From, uint64(len(c.Runs)))
		for _, run := range c.Runs {
			dst = varint.Append(dst, run.PositionStep, run.PieceStep, run.Count)
		}
	}
	proofs := b.hasProofs() || b.Hurry
	dst = appendOptional(dst, len(b.Ranges)+1, proofs, func(i int) uint64 {
		if i == len(b.Ranges) {
			return uint64(b.BuiltAt.Milliseconds())
		}
		return b.Ranges[i].Floor.Tag
	})
	if proofs {
		dst = b.appendProofs(dst)
	}
	if b.Hurry {
		dst = append(dst, 1)
	}
	return dst
}

const maxAgeMillis = 100 * 365 * 24 * 3600 * 1000

// Decode reads and checks a batch, reusing b's slices. The pieces point into data.
// Bytes after the last field are for later releases, and are ignored.
func (b *Batch) Decode(data []byte) error {
	r := varint.NewReader(data)
	*b = Batch{
		Stream: readStream(r), Priority: r.Uint(), TopologyVersion: r.Uint(), Via: ReadNames(r, MaxVia),
		Ranges: b.Ranges[:0], Pieces: b.Pieces[:0],
	}
	var mark uint64
	for range r.Count(MaxPieces) {
		mark += r.Uint()
		b.Pieces = append(b.Pieces, Piece{Mark: mark, Age: ReadMillis(r), Data: r.Bytes(len(data))})
	}
	var items uint64
	for range r.Count(MaxRanges) {
		span := readRange(r, uint64(len(b.Pieces)))
		for _, run := range span.Runs {
			items += run.Count
		}
		b.Ranges = append(b.Ranges, span)
	}
	for i := range b.Ranges {
		b.Ranges[i].Floor.Tag = r.Optional()
	}
	b.BuiltAt = time.Duration(min(r.Optional(), maxAgeMillis)) * time.Millisecond
	if items > MaxItems {
		r.Fail(errors.New("a batch lists too many pieces"))
	}
	if r.More() {
		b.readProofs(r)
	}
	b.Hurry = r.Optional()&1 == 1
	if r.Err() == nil && !b.isWellCut() {
		r.Fail(errors.New("a piece or its message passes the limit on size"))
	}
	return r.Err()
}

func (b *Batch) isWellCut() bool {
	for i := range b.Ranges {
		for position, index := range b.Ranges[i].Items {
			size, after := len(b.Pieces[index].Data), (Stride-position%Stride)%Stride
			if size > WholeBytes || after > 0 && size > PieceBytes || after >= maxMessagePieces {
				return false
			}
		}
	}
	return true
}

func readRange(r *varint.Reader, pieces uint64) Range {
	c := Range{To: ReadName(r), Attempt: r.Uint()}
	previousEpoch, previousMessages := r.Uint(), r.Uint()
	c.Previous, c.PreviousDone, c.Floor = Ending{previousEpoch, previousMessages * Stride}, r.Uint() == 1, readProgress(r)
	ahead, span := r.Uint(), r.Uint()
	c.From = c.Floor.Position + ahead
	c.Through = c.From + span
	if previousMessages > maxPosition/Stride || ahead > maxPosition || c.From > maxPosition || span > maxPosition-c.From {
		r.Fail(errors.New("a claim's positions are out of range"))
	}
	for range r.Count(MaxPieces) {
		run := Run{r.Uint(), r.Uint(), r.Uint()}
		if run.Count == 0 || run.PositionStep == 0 || run.PieceStep == 0 || run.PositionStep > span/run.Count || run.PieceStep > pieces/run.Count {
			r.Fail(errors.New("a claim lists pieces that it does not cover"))
			break
		}
		span, pieces = span-run.PositionStep*run.Count, pieces-run.PieceStep*run.Count
		c.Runs = append(c.Runs, run)
	}
	return c
}
