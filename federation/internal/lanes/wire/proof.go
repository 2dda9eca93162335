package wire

import (
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/store/varint"
)

// An origin cuts each range that will pass a relay into segments, and signs a hash tree that has a leaf for each.
// A relay can then pass on any of them alone, with the nodes that lead from its leaf to the root.
const (
	// SegmentBytes is how much an origin puts in a segment before it begins the next.
	SegmentBytes = 16 << 10
	// PieceOverheadBytes is roughly what a piece takes beside its data.
	PieceOverheadBytes = 8
	// MaxSegmentBytes counts each piece with its overhead. It keeps a segment within a batch at every relay.
	MaxSegmentBytes = 64 << 10
	// MaxNode bounds the numbers of a tree's nodes.
	MaxNode = 4 * MaxRanges

	maxSignatureBytes = 256
)

// Hash is a node of a tree.
type Hash = [32]byte

// Tree is an origin's signature of one batch. Its root is node 1, and the children of node n are 2n and 2n+1.
type Tree struct {
	Signature []byte
	SignedAt  uint64 // Unix seconds, on the origin's clock
	Version   uint64 // of the origin's topology
	Nodes     map[uint64]Hash
}

// Proof is what lets a range be believed beyond the link that it came by.
type Proof struct {
	Tree    *Tree // nil if the range is not signed
	Leaf    uint64
	FromTag uint64        // of the origin's piece at From, or 0
	Waited  time.Duration // since the pieces had their ages

	// FloorSignature is the destination's or the origin's, of the range's Floor.
	FloorSignature []byte
}

// Trust is what a site itself knows of a range or a receipt. It is never sent.
type Trust struct {
	Own           bool // this site says it, and so may sign it
	Verified      bool // the origin signed the range
	FloorVerified bool // the destination or the origin signed the floor
}

func (b *Batch) hasProofs() bool {
	return slices.ContainsFunc(b.Ranges, func(c Range) bool { return c.Tree != nil || c.FloorSignature != nil })
}

func (b *Batch) appendProofs(dst []byte) []byte {
	numbers := map[*Tree]uint64{nil: 0}
	var trees []*Tree
	for i := range b.Ranges {
		if _, listed := numbers[b.Ranges[i].Tree]; !listed {
			trees = append(trees, b.Ranges[i].Tree)
			numbers[b.Ranges[i].Tree] = uint64(len(trees))
		}
	}
	dst = varint.Append(dst, uint64(len(trees)))
	for _, tree := range trees {
		dst = varint.Append(varint.AppendBytes(dst, tree.Signature), tree.SignedAt, tree.Version, uint64(len(tree.Nodes)))
		for _, number := range slices.Sorted(maps.Keys(tree.Nodes)) {
			dst = AppendHash(varint.Append(dst, number), tree.Nodes[number])
		}
	}
	for i := range b.Ranges {
		c := &b.Ranges[i]
		if dst = varint.Append(dst, numbers[c.Tree]); c.Tree != nil {
			dst = varint.Append(dst, c.Leaf, c.FromTag, Millis(c.Waited))
		} else {
			dst = varint.AppendBytes(dst, c.FloorSignature)
		}
	}
	return dst
}

func (b *Batch) readProofs(r *varint.Reader) {
	trees := make([]Tree, r.Count(MaxRanges))
	for i := range trees {
		trees[i] = Tree{Signature: ReadSignature(r), SignedAt: min(r.Uint(), math.MaxInt64), Version: r.Uint(), Nodes: map[uint64]Hash{}}
		for range r.Count(MaxNode) {
			number := r.Uint()
			trees[i].Nodes[number] = ReadHash(r)
		}
	}
	for i := range b.Ranges {
		c := &b.Ranges[i]
		switch number := r.Uint(); {
		case number == 0:
			c.FloorSignature = ReadSignature(r)
		case number <= uint64(len(trees)):
			c.Proof = Proof{Tree: &trees[number-1], Leaf: r.Uint(), FromTag: r.Uint(), Waited: ReadMillis(r)}
			if c.Leaf == 0 || c.Leaf > MaxNode || r.Err() == nil && b.size(c) > MaxSegmentBytes {
				r.Fail(errors.New("a segment passes a limit"))
			}
		default:
			r.Fail(errors.New("a segment names a signature that its batch lacks"))
		}
	}
}

func (b *Batch) size(c *Range) (bytes int) {
	for _, index := range c.Items {
		bytes += len(b.Pieces[index].Data) + PieceOverheadBytes
	}
	return bytes
}

// AppendHash appends a hash behind its length.
func AppendHash(dst []byte, hash Hash) []byte { return varint.AppendBytes(dst, hash[:]) }

// ReadHash reads what AppendHash wrote.
func ReadHash(r *varint.Reader) (hash Hash) {
	if copy(hash[:], r.Bytes(len(hash))) != len(hash) {
		r.Fail(errors.New("a hash is cut short"))
	}
	return hash
}

// ReadSignature reads a signature behind its length, and gives nil for an empty one.
func ReadSignature(r *varint.Reader) []byte {
	if signature := r.Bytes(maxSignatureBytes); len(signature) > 0 {
		return signature
	}
	return nil
}

// Millis is the wire form of an age.
func Millis(age time.Duration) uint64 { return uint64(min(max(age.Milliseconds(), 0), maxAgeMillis)) }

// ReadMillis reads an age.
func ReadMillis(r *varint.Reader) time.Duration {
	return time.Duration(min(r.Uint(), maxAgeMillis)) * time.Millisecond
}
