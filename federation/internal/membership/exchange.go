package membership

import (
	"fmt"

	"github.com/ferrymq/ferry/store/varint"
)

// The first byte of an exchange's message gives its kind. Each side fetches for itself:
//
//	fetch (digest)   ->
//	                 <-  summary, or end if the digests are equal
//	inventory        ->
//	                 <-  records, end
const (
	fetchMessage byte = iota + 1
	summaryMessage
	inventoryMessage
	recordsMessage
	endMessage
	// offerMessage holds a digest. The peer fetches if its own differs.
	offerMessage
	// finishedMessage says that the sender has fetched all that it wanted, so the connection may close.
	finishedMessage
)

// pieceBytes is about the most that one message of records holds. Each piece is kept
// as it arrives, so a long transfer over a slow link survives a cut and lets other frames pass.
const pieceBytes = 4 << 10

// Allowance says what a connection may carry now.
type Allowance uint8

// The allowances.
const (
	Unlimited Allowance = iota
	// Rationed is that of a metered link with some budget left.
	Rationed
	// Exhausted is that of a metered link with none. It still carries admissions, a site's first
	// record, and the sender's own. Like topology versions, those grow with installations and not with time.
	Exhausted
)

// Exchange reconciles this site's records with one peer's, over one connection. It does no I/O.
type Exchange struct {
	records *Records

	wantsFetch, fetching bool
	wantsOffer           bool
	told                 uint64 // the last digest that the peer was sent
	finished             bool   // the peer has been told so
	peerFinished         bool

	// These are the peer's messages that await an answer.
	asked       bool
	theirDigest uint64
	summary     []uint64
	owesEnd     bool

	// queued are the records to send, and whether each is exempt from rationing.
	queued map[ID]bool
}

// NewExchange returns an exchange that starts by fetching.
func NewExchange(records *Records) *Exchange {
	return &Exchange{records: records, wantsFetch: true, queued: map[ID]bool{}}
}

// Fetch asks the peer for what this site lacks.
func (e *Exchange) Fetch() { e.wantsFetch = true }

// Offer has the peer compare digests, unless it knows this site's already.
func (e *Exchange) Offer() { e.wantsOffer = true }

// Offered takes the peer's digest.
func (e *Exchange) Offered(digest uint64) {
	e.wantsFetch = e.wantsFetch || digest != e.records.Digest()
}

// Queue sends a record that the peer has not asked for.
func (e *Exchange) Queue(change Change) {
	e.queued[change.ID] = e.queued[change.ID] || change.First || change.Site == e.records.self
}

// Finished reports whether both sides have fetched all that they wanted.
func (e *Exchange) Finished() bool { return !e.wantsFetch && !e.fetching && e.peerFinished }

// Receive takes a message from the peer, and skips one of an unknown kind. Records are ignored unless the peer is a member.
func (e *Exchange) Receive(message []byte, member bool) error {
	in := varint.NewReader(message)
	switch in.Byte() {
	case fetchMessage:
		e.asked, e.theirDigest = true, in.Uint()
	case summaryMessage:
		if e.summary = readSummary(in); len(e.summary) == 0 {
			in.Fail(errMalformed)
		}
	case inventoryMessage:
		for _, change := range e.records.missingFrom(in) {
			e.Queue(change)
		}
		e.owesEnd = true
	case recordsMessage:
		for member && in.More() {
			_ = e.records.Add(in.Bytes(varint.NoLimit)) // the peer may trust a key that this site does not
		}
	case endMessage:
		e.fetching = false
	case offerMessage:
		e.Offered(in.Uint())
	case finishedMessage:
		e.peerFinished = true
	}
	if in.Err() != nil {
		return fmt.Errorf("reconcile the directory: %w", in.Err())
	}
	return nil
}

// Due returns the messages to send now, and how many of their bytes a metered link's budget pays for.
// If it returns any, more may be due once they are sent. Closing is set on a connection that is no link.
func (e *Exchange) Due(allowance Allowance, closing bool) (messages [][]byte, charged int) {
	messages = e.questionsAndAnswers()
	piece, charged := e.nextPiece(allowance)
	if piece != nil {
		return append(messages, piece), charged
	}
	if e.owesEnd {
		e.owesEnd, messages = false, append(messages, []byte{endMessage})
	}
	if closing && !e.finished && !e.fetching {
		e.finished, messages = true, append(messages, []byte{finishedMessage})
	}
	if e.wantsOffer && allowance != Exhausted {
		if e.wantsOffer = false; e.told != e.records.Digest() {
			offer := e.tell(offerMessage)
			messages, charged = append(messages, offer), len(offer)
		}
	}
	return messages, charged
}

func (e *Exchange) tell(kind byte) []byte {
	e.told = e.records.Digest()
	return varint.Append([]byte{kind}, e.told)
}

func (e *Exchange) questionsAndAnswers() (messages [][]byte) {
	if e.wantsFetch && !e.fetching {
		e.wantsFetch, e.fetching, messages = false, true, append(messages, e.tell(fetchMessage))
	}
	if e.asked && e.theirDigest == e.records.Digest() {
		e.owesEnd = true
		clear(e.queued)
	} else if e.asked {
		messages = append(messages, e.records.appendSummary([]byte{summaryMessage}))
	}
	if e.summary != nil {
		messages = append(messages, e.records.appendInventory([]byte{inventoryMessage}, e.summary))
	}
	e.asked, e.summary = false, nil
	return messages
}

// nextPiece takes admissions first, since the peer needs them to verify address records, and then what is exempt from rationing.
func (e *Exchange) nextPiece(allowance Allowance) (piece []byte, charged int) {
	piece = []byte{recordsMessage}
	take := func(wanted func(r *Record, exempt bool) bool) {
		for id, exempt := range e.queued {
			switch r := e.records.byID[id]; {
			case len(piece) >= pieceBytes:
				return
			case r == nil:
				delete(e.queued, id)
			case wanted(r, exempt):
				delete(e.queued, id)
				piece = varint.AppendBytes(piece, r.encoded)
			}
		}
	}
	take(func(r *Record, _ bool) bool { return r.IsAdmission() })
	take(func(_ *Record, exempt bool) bool { return exempt || allowance == Unlimited })
	free := len(piece)
	if allowance == Rationed {
		take(func(*Record, bool) bool { return true })
	}
	if len(piece) == 1 {
		return nil, 0
	}
	return piece, len(piece) - free
}
