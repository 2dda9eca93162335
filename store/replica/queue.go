package replica

import (
	"sync"

	"github.com/ferrymq/ferry/store/wake"
)

// queue passes items to one goroutine without ever making the sender wait. Each user bounds it by other means.
type queue[T any] struct {
	wake wake.Signal

	mu    sync.Mutex
	items []T
}

func newQueue[T any]() *queue[T] { return &queue[T]{wake: wake.NewSignal()} }

func (q *queue[T]) put(item T) {
	q.mu.Lock()
	q.items = append(q.items, item)
	q.mu.Unlock()
	q.wake.Raise()
}

func (q *queue[T]) take() (items []T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	items, q.items = q.items, nil
	return items
}

func (q *queue[T]) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}
