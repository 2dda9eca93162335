package queue

// line is consumers in order. One joins or leaves it in constant time, however many there are.
type line struct {
	first, last *spot
	count       int
}

// spot is a consumer's place in one line.
type spot struct {
	consumer      *Consumer // nil while it is not in the line
	before, after *spot
}

// push puts a consumer last, whether or not it is in the line already.
func (l *line) push(s *spot, c *Consumer) {
	if l.last != s {
		l.remove(s)
		l.insert(s, c, l.last)
	}
}

// insert puts a consumer that is not in the line behind another, or first.
func (l *line) insert(s *spot, c *Consumer, before *spot) {
	if *s = (spot{consumer: c, before: before}); before == nil {
		s.after, l.first = l.first, s
	} else {
		s.after, before.after = before.after, s
	}
	if s.after == nil {
		l.last = s
	} else {
		s.after.before = s
	}
	l.count++
}

func (l *line) remove(s *spot) {
	if s.consumer == nil {
		return
	}
	if s.before == nil {
		l.first = s.after
	} else {
		s.before.after = s.after
	}
	if s.after == nil {
		l.last = s.before
	} else {
		s.after.before = s.before
	}
	*s = spot{}
	l.count--
}

// each lets the loop's body remove the consumer that it is given.
func (l *line) each(yield func(*Consumer) bool) {
	for s := l.first; s != nil; {
		c := s.consumer
		if s = s.after; !yield(c) {
			return
		}
	}
}
