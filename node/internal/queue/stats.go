package queue

// Traffic counts the messages of one queue, or of all, since the node started.
type Traffic struct {
	Entered     int64
	Delivered   int64 // redeliveries included
	Redelivered int64
	Acked       int64 // by a consumer that acknowledges
}

func (t *Traffic) Add(other Traffic) {
	t.Entered += other.Entered
	t.Delivered += other.Delivered
	t.Redelivered += other.Redelivered
	t.Acked += other.Acked
}

// Rates are changes a second, in a Traffic and in the depth of a queue.
type Rates struct {
	Entered, Delivered, Redelivered, Acked float64
	Ready, Unacked                         float64 // Ready includes what waits for room
}

// Credit describes a queue's consumers to those who share work with it.
type Credit struct {
	Consumers int
	FreeSlots int // how many more deliveries their prefetch allows
	Ready     int
}
