package queue

import "github.com/google/btree"

// keySet is a sorted set of messages' keys. The zero value is empty, and an empty one takes no memory.
type keySet struct{ tree *btree.BTreeG[uint64] }

func (s *keySet) len() int {
	if s.tree == nil {
		return 0
	}
	return s.tree.Len()
}

func (s *keySet) has(key uint64) bool { return s.tree != nil && s.tree.Has(key) }

func (s *keySet) add(key uint64) {
	if s.tree == nil {
		const degree = 32
		s.tree = btree.NewWithFreeListG(degree, btree.Less[uint64](), btree.NewFreeListG[uint64](0))
	}
	s.tree.ReplaceOrInsert(key)
}

func (s *keySet) remove(key uint64) {
	if s.tree != nil {
		if s.tree.Delete(key); s.tree.Len() == 0 {
			s.tree = nil
		}
	}
}

// next is the lowest key above another, or 0.
func (s *keySet) next(after uint64) (next uint64) {
	if s.tree != nil {
		s.tree.AscendGreaterOrEqual(after+1, func(key uint64) bool {
			next = key
			return false
		})
	}
	return next
}
