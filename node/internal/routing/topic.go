package routing

import (
	"slices"
	"strings"
)

// topicNode is an immutable trie of topic patterns, with a word on each edge. A nil node is empty.
type topicNode[T comparable] struct {
	literals   *hashMap[*topicNode[T]]
	star, hash *topicNode[T]
	values     *list[T] // of the pattern that ends here
}

// topicWords splits a pattern. The empty one has no words.
func topicWords(pattern string) []string {
	if pattern == "" {
		return nil
	}
	return strings.Split(pattern, ".")
}

// change returns a trie in which the values of one pattern are edited, without the nodes that this leaves empty.
func (n *topicNode[T]) change(words []string, edit func(*list[T]) *list[T]) *topicNode[T] {
	var next topicNode[T]
	if n != nil {
		next = *n
	}
	switch {
	case len(words) == 0:
		next.values = edit(next.values)
	case words[0] == "*":
		next.star = next.star.change(words[1:], edit)
	case words[0] == "#":
		next.hash = next.hash.change(words[1:], edit)
	default:
		child, _ := next.literals.get(words[0])
		if child = child.change(words[1:], edit); child == nil {
			next.literals = next.literals.without(words[0])
		} else {
			next.literals = next.literals.with(words[0], child)
		}
	}
	if next.values.empty() && next.literals.empty() && next.star == nil && next.hash == nil {
		return nil
	}
	return &next
}

// find advances all candidate nodes a word at a time. A "#" node stays a candidate once it is reached, and
// is entered only once, which keeps patterns such as "#.#.#" from multiplying the work.
func (n *topicNode[T]) find(key string, test func(T) bool) bool {
	var entered set[*topicNode[T]]
	current, next, staying := make([]*topicNode[T], 0, 16), make([]*topicNode[T], 0, 16), make([]*topicNode[T], 0, 16)
	if n != nil {
		current = append(current, n)
	}
	for more := key != ""; len(current)+len(staying) > 0; current, next = next, current[:0] {
		for _, node := range current {
			for hash := node.hash; hash != nil && entered.add(hash); hash = hash.hash {
				staying = append(staying, hash)
			}
		}
		if current = append(current, staying...); !more {
			return slices.ContainsFunc(current, func(node *topicNode[T]) bool { return node.values.find(test) })
		}
		var word string
		word, key, more = strings.Cut(key, ".")
		for _, node := range current {
			if child, ok := node.literals.get(word); ok {
				next = append(next, child)
			}
			if node.star != nil {
				next = append(next, node.star)
			}
		}
	}
	return false
}
