package lanes

import (
	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

// The pieces of an unfinished message are of no use to anybody, so no consumer can drain them. A large
// message is therefore let in at its first piece, and only if the disk has room for all of it.

// smallPieces is how many pieces a message may have and be let in without regard to others that have begun.
const smallPieces = 8

// bytesAfter is about how much of its message follows a position.
func bytesAfter(position uint64) int64 {
	return int64(messageEnd(position)-position) * wire.PieceBytes
}

// mayBegin reports whether the disk has room for the message that a piece begins, beside the rest of those
// that have begun. Its destination must also put it together. If there is no room, Retry is called when there is.
func (e *Engine) mayBegin(tx *store.Tx, position uint64, piece wire.Piece, destination bool) bool {
	if piece.Continues() {
		return true
	}
	write := store.Write{Bytes: int64(len(piece.Data)) + bytesAfter(position)}
	if destination {
		write.BodyBytes = write.Bytes
	}
	if messageEnd(position)-position < smallPieces {
		// A batch may be larger than the reserve, and what it brings must leave the room that dead letters and shovels drain through.
		return tx.Admit(write, &e.room) || e.config.Lends != nil && e.config.Lends() && e.mayMove(tx, int(write.Bytes))
	}
	for _, in := range e.Inboxes.byLane {
		for _, each := range in.partial {
			write.Bytes += bytesAfter(each.position)
		}
	}
	for _, box := range e.relay.outboxes {
		for _, f := range box.flows {
			write.Bytes += bytesAfter(f.top)
		}
	}
	return tx.Admit(write, &e.room)
}

// mayMove reports whether the disk has room to write a stored message anew. If not, Retry is called when it has.
func (e *Engine) mayMove(tx *store.Tx, bytes int) bool {
	return tx.Admit(store.Write{Bytes: int64(bytes), Move: true}, &e.room)
}

// SendableBytes is the size of the backlogs to which a working path leads.
func (e *Engine) SendableBytes() (bytes int64) {
	for _, f := range e.flows {
		if f.to == Anywhere || e.Route(f.to).Live {
			bytes += f.list.Bytes()
		}
	}
	return bytes
}
