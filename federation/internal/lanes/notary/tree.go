package notary

import (
	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/store/varint"
)

// What is hashed starts with one of these, so that a leaf cannot pass for an inner node.
const (
	leafNode byte = iota
	innerNode
)

// blocksOf numbers the batch's pieces by the stretch of about SegmentBytes that each lies in. Every range is cut
// between blocks, so the destinations that share pieces get segments that a relay can send together.
func blocksOf(batch *wire.Batch) []int {
	blocks, block, bytes := make([]int, len(batch.Pieces)), 0, 0
	for i, piece := range batch.Pieces {
		if bytes >= wire.SegmentBytes {
			block, bytes = block+1, 0
		}
		blocks[i], bytes = block, bytes+len(piece.Data)+wire.PieceOverheadBytes
	}
	return blocks
}

func appendSegments(segments []wire.Range, batch *wire.Batch, whole wire.Range, blocks []int) []wire.Range {
	segment, last, bytes := whole, -1, 0
	segment.Through, segment.Runs = segment.From, nil
	for position, index := range whole.Items {
		if bytes >= wire.SegmentBytes/2 && blocks[index] != blocks[last] {
			segments = append(segments, segment)
			segment.From, segment.FromTag, segment.Runs = segment.Through, batch.Pieces[last].Tag(), nil
			last, bytes = -1, 0
		}
		segment.Add(position-segment.Through, uint64(index-last))
		last, bytes = index, bytes+len(batch.Pieces[index].Data)+wire.PieceOverheadBytes
	}
	segment.Through = whole.Through
	return append(segments, segment)
}

func segmentsByTree(batch *wire.Batch) (byTree map[*wire.Tree][]*wire.Range) {
	for i := range batch.Ranges {
		if span := &batch.Ranges[i]; span.Tree != nil {
			if byTree == nil {
				byTree = map[*wire.Tree][]*wire.Range{}
			}
			byTree[span.Tree] = append(byTree[span.Tree], span)
		}
	}
	return byTree
}

// hasher makes the leaves of one batch. Pieces that several segments list alike are hashed once.
type hasher struct {
	batch           *wire.Batch
	contents        map[string]wire.Hash // by the indexes of the pieces
	indexes, buffer []byte
}

func (h *hasher) begin(batch *wire.Batch) { h.batch, h.contents = batch, nil }

// leaf covers all that a segment makes its destination do: whose it is, what it follows, what it skips and what it brings.
func (h *hasher) leaf(span *wire.Range) wire.Hash {
	content := h.content(span)
	b := appendFlow(append(h.buffer[:0], leafNode), h.batch.Stream, span.To)
	b = varint.Append(b, span.Previous.Epoch, span.Previous.Position, wire.Bit(span.PreviousDone), span.From, span.FromTag, span.Through)
	b = append(b, content[:]...)
	// Runs may be laid out differently at each relay, so equal steps between positions are counted afresh.
	var step, count uint64
	for _, run := range span.Runs {
		if run.PositionStep != step && count > 0 {
			b, count = varint.Append(b, step, count), 0
		}
		step, count = run.PositionStep, count+run.Count
	}
	h.buffer = varint.Append(b, step, count)
	return signing.Hash(h.buffer)
}

func (h *hasher) content(span *wire.Range) wire.Hash {
	h.indexes = h.indexes[:0]
	for _, run := range span.Runs {
		h.indexes = varint.Append(h.indexes, run.PieceStep, run.Count)
	}
	hash, known := h.contents[string(h.indexes)]
	if known {
		return hash
	}
	h.buffer = h.buffer[:0]
	for _, index := range span.Items {
		piece := &h.batch.Pieces[index]
		h.buffer = varint.AppendBytes(varint.Append(h.buffer, piece.Mark, wire.Millis(piece.Age)), piece.Data)
	}
	if hash = signing.Hash(h.buffer); h.contents == nil {
		h.contents = map[string]wire.Hash{}
	}
	h.contents[string(h.indexes)] = hash
	return hash
}

// dropDerived takes out the nodes that a receiver must work out from a leaf.
func dropDerived(tree *wire.Tree, leaf uint64) {
	for ; leaf > 0; leaf /= 2 {
		delete(tree.Nodes, leaf)
	}
}

// complete gives a node, and adds to the tree those that it has to work out. It stops at the first that it cannot.
func complete(tree *wire.Tree, number uint64) (hash wire.Hash, found bool) {
	if hash, found = tree.Nodes[number]; found || number > wire.MaxNode {
		return hash, found
	}
	joined := [1 + 2*len(hash)]byte{innerNode}
	for i := range uint64(2) {
		if hash, found = complete(tree, 2*number+i); !found {
			return hash, false
		}
		copy(joined[1+i*uint64(len(hash)):], hash[:])
	}
	tree.Nodes[number] = signing.Hash(joined[:])
	return tree.Nodes[number], true
}
