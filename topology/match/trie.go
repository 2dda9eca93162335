package match

// Trie holds a set of (topic pattern, value) pairs and finds the values for a routing key.
// It is not safe for concurrent use, not even by two calls of Match.
type Trie[T comparable] struct {
	root    trieNode[T]
	members map[T]*member[T]

	// Match advances all candidate nodes a word at a time. The stamp marks what this step has
	// seen already, which keeps patterns such as "#.#.#" from multiplying the work.
	stamp         uint64
	current, next []*trieNode[T]
}

type member[T comparable] struct {
	value    T
	patterns int
	stamp    uint64
}

type trieNode[T comparable] struct {
	literals   map[string]*trieNode[T]
	star, hash *trieNode[T]
	isHash     bool
	members    []*member[T]
	positions  map[*member[T]]int
	stamp      uint64
}

// NewTrie returns an empty trie.
func NewTrie[T comparable]() *Trie[T] {
	return &Trie[T]{members: map[T]*member[T]{}}
}

// Add puts the pair in the set. Adding it again changes nothing.
func (t *Trie[T]) Add(pattern string, value T) {
	node := &t.root
	for w := wordsOf(pattern); !w.done; {
		word := w.next()
		child := node.child(word)
		if child == nil {
			child = &trieNode[T]{isHash: word == "#"}
			node.setChild(word, child)
		}
		node = child
	}
	m := t.members[value]
	if m == nil {
		m = &member[T]{value: value}
		t.members[value] = m
	}
	if _, present := node.positions[m]; present {
		return
	}
	if node.positions == nil {
		node.positions = map[*member[T]]int{}
	}
	node.positions[m] = len(node.members)
	node.members = append(node.members, m)
	m.patterns++
}

// Remove takes the pair out of the set, if it is there.
func (t *Trie[T]) Remove(pattern string, value T) {
	m := t.members[value]
	if m == nil {
		return
	}
	t.root.remove(wordsOf(pattern), m)
	if m.patterns == 0 {
		delete(t.members, value)
	}
}

// Match appends each value that has a pattern matching key to into, once, and returns the result.
func (t *Trie[T]) Match(key string, into []T) []T {
	t.stamp++
	current, next := t.enter(t.current[:0], &t.root), t.next
	for w := wordsOf(key); !w.done && len(current) > 0; {
		word := w.next()
		t.stamp++
		next = next[:0]
		for _, node := range current {
			if node.isHash {
				next = t.enter(next, node)
			}
			next = t.enter(next, node.literals[word])
			next = t.enter(next, node.star)
		}
		current, next = next, current
	}
	for _, node := range current {
		for _, m := range node.members {
			if m.stamp != t.stamp {
				m.stamp = t.stamp
				into = append(into, m.value)
			}
		}
	}
	t.current, t.next = current, next
	return into
}

// enter adds node to the candidates, with the "#" nodes below it, which need no word.
func (t *Trie[T]) enter(candidates []*trieNode[T], node *trieNode[T]) []*trieNode[T] {
	for ; node != nil && node.stamp != t.stamp; node = node.hash {
		node.stamp = t.stamp
		candidates = append(candidates, node)
	}
	return candidates
}

func (n *trieNode[T]) child(word string) *trieNode[T] {
	switch word {
	case "*":
		return n.star
	case "#":
		return n.hash
	}
	return n.literals[word]
}

func (n *trieNode[T]) setChild(word string, child *trieNode[T]) {
	switch {
	case word == "*":
		n.star = child
	case word == "#":
		n.hash = child
	case child == nil:
		delete(n.literals, word)
	case n.literals == nil:
		n.literals = map[string]*trieNode[T]{word: child}
	default:
		n.literals[word] = child
	}
}

// remove deletes m at the end of the path, and prunes the nodes that this leaves empty.
func (n *trieNode[T]) remove(path words, m *member[T]) {
	if !path.done {
		word := path.next()
		if child := n.child(word); child != nil {
			child.remove(path, m)
			if child.empty() {
				n.setChild(word, nil)
			}
		}
		return
	}
	position, present := n.positions[m]
	if !present {
		return
	}
	last := len(n.members) - 1
	n.members[position] = n.members[last]
	n.positions[n.members[position]] = position
	n.members[last] = nil
	n.members = n.members[:last]
	delete(n.positions, m)
	m.patterns--
}

func (n *trieNode[T]) empty() bool {
	return len(n.members) == 0 && len(n.literals) == 0 && n.star == nil && n.hash == nil
}
