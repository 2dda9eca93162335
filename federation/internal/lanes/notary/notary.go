// Package notary signs the batches and receipts that leave on one link, and verifies those that arrive.
// It stands between the wire and the lane engine, outside the store's lock, and marks what the engine may believe.
//
// Nothing that stays between two neighbours is signed. A relay does not check what an origin or a destination
// hands it in person either: a false signature there harms only that site's own flow.
package notary

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/store/varint"
)

// clockAllowance is how far two sites' clocks may differ with no effect on the age of a relayed message.
const clockAllowance = time.Minute

// Notary serves one goroutine of one link, since it reuses its buffers.
type Notary struct {
	Signer     *signing.Signer
	Site, Peer string
	Clock      func() time.Time

	hasher hasher
	spare  []wire.Range
	// verified is the last signature that held, with what it signs. A relay may pass one batch on as several.
	verified []byte
}

// SignBatch cuts this site's own ranges for other sites than the peer into segments, and signs them.
// It reports whether there were any.
func (n *Notary) SignBatch(batch *wire.Batch) bool {
	signed := 0
	for i := range batch.Ranges {
		switch span := &batch.Ranges[i]; {
		case n.mustSign(span):
			signed++
		case span.Own && span.To != n.Peer && span.Floor.Position > 0:
			span.FloorSignature = n.Signer.Sign(signing.Floor, floorStatement(batch.Stream, span.To, span.Floor))
		case span.Tree != nil:
			dropDerived(span.Tree, span.Leaf)
		}
	}
	if signed == 0 {
		return false
	}
	tree, blocks, ranges := &wire.Tree{SignedAt: uint64(max(n.Clock().Unix(), 0)), Version: batch.TopologyVersion}, blocksOf(batch), n.spare[:0]
	for _, span := range batch.Ranges {
		if n.mustSign(&span) {
			span.Tree = tree
			ranges = appendSegments(ranges, batch, span, blocks)
		} else {
			ranges = append(ranges, span)
		}
	}
	batch.Ranges, n.spare = ranges, batch.Ranges
	segments := segmentsByTree(batch)[tree]
	n.hasher.begin(batch)
	tree.Nodes = make(map[uint64]wire.Hash, 2*len(segments))
	for i, span := range segments {
		span.Leaf = uint64(len(segments) + i)
		tree.Nodes[span.Leaf] = n.hasher.leaf(span)
	}
	root, _ := complete(tree, 1)
	tree.Signature = n.Signer.Sign(signing.Batch, rootStatement(tree, root))
	// The leaf of a full segment is sent too, which spares the first relay from hashing. Many destinations share one hashing anyway.
	leaves := tree.Nodes
	tree.Nodes = map[uint64]wire.Hash{}
	if signed == 1 && len(segments) > 1 {
		for _, span := range segments {
			tree.Nodes[span.Leaf] = leaves[span.Leaf]
		}
	}
	return true
}

func (n *Notary) mustSign(span *wire.Range) bool {
	return span.Own && span.To != n.Peer && span.From < span.Through
}

// VerifyBatch marks the ranges and the floors whose signatures hold, and fills in their trees.
func (n *Notary) VerifyBatch(batch *wire.Batch) {
	firstHand := batch.Origin == n.Peer
	for i := range batch.Ranges {
		if span := &batch.Ranges[i]; span.FloorSignature != nil {
			span.FloorVerified = firstHand || n.verifyFloor(batch.Stream, span.To, span.Floor, span.FloorSignature)
		}
	}
	n.hasher.begin(batch)
	for tree, segments := range segmentsByTree(batch) {
		root, whole := n.rootOf(tree, segments, firstHand)
		verified := whole && (firstHand || n.verifyRoot(batch.Origin, tree, root))
		for _, span := range segments {
			span.Verified = verified
		}
	}
}

// verifyRoot may accept a key that has just been revoked. The engine asks again which keys count.
func (n *Notary) verifyRoot(origin string, tree *wire.Tree, root wire.Hash) bool {
	statement := rootStatement(tree, root)
	whole := append(varint.AppendBytes(varint.AppendBytes(nil, origin), statement), tree.Signature...)
	if !slices.Equal(whole, n.verified) && !n.Signer.Verify(origin, signing.Batch, statement, tree.Signature) {
		return false
	}
	n.verified = whole
	return true
}

// rootOf reports false unless every segment has a part in the root.
func (n *Notary) rootOf(tree *wire.Tree, segments []*wire.Range, trustLeaves bool) (root wire.Hash, whole bool) {
	leaves := make(map[uint64]wire.Hash, len(segments))
	for _, span := range segments {
		hash, given := tree.Nodes[span.Leaf]
		if !given || !trustLeaves {
			hash = n.hasher.leaf(span)
		}
		leaves[span.Leaf] = hash
	}
	for number := range leaves {
		dropDerived(tree, number)
		for above := number / 2; above > 0; above /= 2 {
			if _, hides := leaves[above]; hides {
				return root, false
			}
		}
	}
	for number, hash := range leaves {
		tree.Nodes[number] = hash
	}
	root, whole = complete(tree, 1)
	return root, whole && len(leaves) == len(segments)
}

// LimitWaits keeps a relay from making a message older than it can be, and so from having it expire on arrival.
// If the origin's clock is plainly ahead of this site's, the clocks say nothing, and the relay's word is taken.
func (n *Notary) LimitWaits(batch *wire.Batch) {
	for i := range batch.Ranges {
		if span := &batch.Ranges[i]; span.Tree != nil && span.To == n.Site && span.Waited > clockAllowance {
			if since := n.Clock().Sub(time.Unix(int64(span.Tree.SignedAt), 0)); since > -clockAllowance && since < span.Waited {
				span.Waited = min(span.Waited, since+clockAllowance)
			}
		}
	}
}

// SignReceipts signs this site's own floors, unless the peer is the other end of their flow.
func (n *Notary) SignReceipts(receipts []wire.Receipt) {
	for i := range receipts {
		if r := &receipts[i]; r.Own && r.Origin != n.Peer && r.Acked.Position > 0 {
			r.Signature = n.Signer.Sign(signing.Floor, floorStatement(r.Stream, r.To, r.Acked))
		}
	}
}

// VerifyReceipts marks the floors whose signatures hold.
func (n *Notary) VerifyReceipts(receipts []wire.Receipt) {
	for i := range receipts {
		if r := &receipts[i]; r.Signature != nil {
			r.FloorVerified = r.To == n.Peer || n.verifyFloor(r.Stream, r.To, r.Acked, r.Signature)
		}
	}
}

// verifyFloor takes the origin's word too, since an origin signs only a floor that it has already accepted.
func (n *Notary) verifyFloor(stream wire.Stream, to string, floor wire.Progress, signature []byte) bool {
	statement := floorStatement(stream, to, floor)
	return slices.ContainsFunc([]string{to, stream.Origin}, func(site string) bool {
		return n.Signer.Verify(site, signing.Floor, statement, signature)
	})
}

func appendFlow(dst []byte, stream wire.Stream, to string) []byte {
	return varint.Append(varint.AppendStrings(dst, stream.Origin, stream.Lane, to), stream.Epoch)
}

func floorStatement(stream wire.Stream, to string, floor wire.Progress) []byte {
	return varint.Append(appendFlow(nil, stream, to), floor.Position, floor.Missed, floor.Damaged, floor.Tag)
}

func rootStatement(tree *wire.Tree, root wire.Hash) []byte {
	return varint.Append(root[:], tree.SignedAt, tree.Version)
}
