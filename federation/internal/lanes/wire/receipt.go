package wire

import (
	"slices"

	"github.com/ferrymq/ferry/store/varint"
)

// Verdict is what a receiver says of the ranges of one attempt.
type Verdict uint64

// The verdicts.
const (
	Taking   Verdict = iota // carry on
	Resend                  // start a new attempt from Held
	Wait                    // there is no room; a Resend will follow
	Doubting                // nothing is taken, though there is room; a Resend will follow if the keys or the topology change
)

// Receipt tells a sender how far a neighbour has got with one stream for one destination.
type Receipt struct {
	Stream
	To          string
	Attempt     uint64
	Verdict     Verdict
	Held        uint64   // the neighbour needs nothing up to this position
	HeldTag     uint64   // of the piece there, or 0
	Acked       Progress // the destination has it on disk
	CreditBytes uint64   // how much may be on its way beyond Held
	Signature   []byte   // of Acked, by the destination or the origin
	Trust
}

// MaxReceipts bounds the receipts in one frame.
const MaxReceipts = 256

// AppendReceipts appends the wire form of up to MaxReceipts receipts.
func AppendReceipts(dst []byte, receipts []Receipt) []byte {
	dst = varint.Append(dst, uint64(len(receipts)))
	for _, r := range receipts {
		dst = varint.Append(varint.AppendStrings(r.append(dst), r.To),
			r.Attempt, uint64(r.Verdict), r.Held, r.Acked.Position/Stride, r.Acked.Missed, r.Acked.Damaged, r.CreditBytes)
	}
	signed := slices.ContainsFunc(receipts, func(r Receipt) bool { return r.Signature != nil })
	dst = appendOptional(dst, 2*len(receipts), signed, func(i int) uint64 {
		return [2]uint64{receipts[i/2].Acked.Tag, receipts[i/2].HeldTag}[i%2]
	})
	for i := 0; signed && i < len(receipts); i++ {
		dst = varint.AppendBytes(dst, receipts[i].Signature)
	}
	return dst
}

// DecodeReceipts appends the receipts in data. Bytes after the last field are for later releases, and are ignored.
func DecodeReceipts(into []Receipt, data []byte) ([]Receipt, error) {
	r, first := varint.NewReader(data), len(into)
	for range r.Count(MaxReceipts) {
		into = append(into, Receipt{
			Stream: readStream(r), To: ReadName(r), Attempt: r.Uint(), Verdict: Verdict(r.Uint()),
			Held: r.Uint(), Acked: readProgress(r), CreditBytes: r.Uint(),
		})
	}
	for i := first; i < len(into); i++ {
		into[i].Acked.Tag, into[i].HeldTag = r.Optional(), r.Optional()
	}
	for i := first; i < len(into) && r.More(); i++ {
		into[i].Signature = ReadSignature(r)
	}
	return into, r.Err()
}
