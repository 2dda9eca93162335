package lanes

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

const (
	// segmentOverheadBytes is roughly what a segment takes beside its pieces and its tree.
	segmentOverheadBytes = 48
	// maxForwardBytes ends a batch that has passed its limit only to share pieces between destinations.
	maxForwardBytes = 1 << 20
	// maxForwardRanges leaves room in a frame for the path of each to its root.
	maxForwardRanges = 1 << 11
)

// forwarding is a batch of stored segments that is being put together.
type forwarding struct {
	batch   *wire.Batch
	size    int
	via     []byte
	trees   map[string]*wire.Tree // by signature
	byMark  map[uint64]int        // the pieces, if several flows may share them
	listed  [][]listedPiece       // for each range
	items   int
	closed  bool
	counted bool // its lane's messages count as sent
}

type listedPiece struct {
	position uint64
	index    int
}

// fill puts whole segments in a batch, in the stream's own order, so a piece that several list is sent once.
func (r *relay) fill(tx *store.Tx, l *link, all []candidate, limitBytes int, batch *wire.Batch) (size int) {
	out := forwarding{batch: batch, trees: map[string]*wire.Tree{}, counted: batch.Lane != r.config.Uncounted}
	if len(all) > 1 {
		out.byMark = map[uint64]int{}
	}
	var buffer []item
	var revoked []*flow
	for len(all) > 0 && !out.closed {
		at := 0
		for i := range all {
			if all[i].head.Mark < all[at].head.Mark {
				at = i
			}
		}
		c, added := &all[at], false
		_, shares := out.byMark[c.head.Mark]
		switch entry, found := tx.Next(c.segments, c.cursor); {
		case !found || out.size >= limitBytes && (!shares || !c.more):
		case !r.config.Signer.Accepts(c.Origin, entry.Mark):
			revoked = append(revoked, c.flow)
		default:
			if s, ok := r.read(tx, c.flow, entry, buffer[:0]); ok {
				buffer, added = s.items, out.add(l, c.flow, s)
			}
		}
		if added {
			c.head, c.more = tx.Next(c.list, c.cursor)
		} else {
			all = slices.Delete(all, at, at+1)
		}
	}
	clear(buffer) // they pin the store's buffers
	out.finish()
	for _, f := range revoked {
		r.distrust(tx, f)
	}
	return out.size
}

// add reports false if the segment must wait for another batch.
func (out *forwarding) add(l *link, f *flow, s segment) bool {
	batch := out.batch
	// Pieces are merged by their marks. Those rise, except among stand-ins for lost messages.
	rising := true
	for i := 1; i < len(s.items); i++ {
		rising = rising && s.items[i-1].piece.Mark < s.items[i].piece.Mark
	}
	if len(batch.Ranges) > 0 && (!rising && out.byMark != nil || s.via != nil && out.via != nil && !bytes.Equal(s.via, out.via) ||
		len(batch.Pieces)+len(s.items) > wire.MaxPieces || out.items+len(s.items) > wire.MaxItems || len(batch.Ranges) >= maxForwardRanges) {
		return false
	}
	if !rising && out.byMark != nil {
		out.byMark, out.closed = nil, true
	}
	if s.via != nil {
		out.via = s.via
	}
	if tree := out.trees[string(s.Tree.Signature)]; tree != nil {
		maps.Copy(tree.Nodes, s.Tree.Nodes)
		s.Tree = tree
	} else {
		out.trees[string(s.Tree.Signature)] = s.Tree
		out.size += len(s.Tree.Signature) + len(s.Tree.Nodes)*len(wire.Hash{})
	}
	listed, dataBytes := make([]listedPiece, len(s.items)), 0
	for i, each := range s.items {
		listed[i], dataBytes = listedPiece{each.position, out.indexOf(l, each)}, dataBytes+len(each.piece.Data)
	}
	if f.tellFloor(batch) {
		out.listed = append(out.listed, nil)
	}
	batch.Ranges, out.listed = append(batch.Ranges, s.Range), append(out.listed, listed)
	out.items, out.size = out.items+len(listed), out.size+segmentOverheadBytes
	out.closed = out.closed || out.size >= maxForwardBytes
	f.sent(s.Through, uint64(dataBytes))
	return true
}

func (out *forwarding) indexOf(l *link, each item) int {
	batch, piece := out.batch, each.piece
	// The mark alone does not tell: an origin that was turned back with its memory may give one mark to two pieces.
	if index, found := out.byMark[piece.Mark]; found && batch.Pieces[index].Age == piece.Age && bytes.Equal(batch.Pieces[index].Data, piece.Data) {
		return index
	}
	if out.byMark != nil {
		out.byMark[piece.Mark] = len(batch.Pieces)
	}
	if each.position%wire.Stride == 0 && out.counted {
		l.sentMessages++
	}
	batch.Pieces, out.size = append(batch.Pieces, piece), out.size+len(piece.Data)+wire.PieceOverheadBytes
	return len(batch.Pieces) - 1
}

// finish lays the pieces out in the order in which every range lists them.
func (out *forwarding) finish() {
	batch := out.batch
	if out.via != nil {
		batch.Via = wire.ReadNames(varint.NewReader(out.via), wire.MaxVia)
	}
	var places []int
	if out.byMark != nil {
		places = sortByMark(batch.Pieces)
	}
	for i, listed := range out.listed {
		span, last := &batch.Ranges[i], -1
		through := span.Through
		span.Through = span.From
		for _, each := range listed {
			if places != nil {
				each.index = places[each.index]
			}
			span.Add(each.position-span.Through, uint64(each.index-last))
			last = each.index
		}
		span.Through = through
	}
}

// sortByMark returns the new place of each piece.
func sortByMark(pieces []wire.Piece) (places []int) {
	order, before := make([]int, len(pieces)), slices.Clone(pieces)
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(before[a].Mark, before[b].Mark) })
	places = make([]int, len(pieces))
	for place, index := range order {
		pieces[place], places[index] = before[index], place
	}
	return places
}

// A relay stores each piece behind the list of relays that it has passed.
func viaPrefix(via []string, site string) []byte {
	if at := slices.Index(via, site); at >= 0 {
		via = via[:at] // it came back while paths were changing
	}
	via = via[:min(len(via), wire.MaxVia-1)]
	names := varint.AppendStrings(varint.AppendStrings(varint.Append(nil, uint64(len(via)+1)), via...), site)
	return append(varint.Append(nil, uint64(len(names))), names...)
}

func cutVia(stored []byte) (via, data []byte) {
	r := varint.NewReader(stored)
	return r.Bytes(len(stored)), r.Rest()
}
