package wan

import (
	"net"
	"time"
)

type packet struct {
	arrival time.Duration
	serial  uint64 // keeps packets of one tick in the order sent
	source  *net.UDPAddr
	payload []byte
}

// inbox is a min-heap by arrival. container/heap would allocate for each packet.
type inbox []packet

func (h inbox) before(i, j int) bool {
	if h[i].arrival != h[j].arrival {
		return h[i].arrival < h[j].arrival
	}
	return h[i].serial < h[j].serial
}

// push reports whether the packet is now the first to arrive.
func (h *inbox) push(p packet) (first bool) {
	*h = append(*h, p)
	heap, i := *h, len(*h)-1
	for i > 0 && heap.before(i, (i-1)/2) {
		heap[i], heap[(i-1)/2] = heap[(i-1)/2], heap[i]
		i = (i - 1) / 2
	}
	return i == 0
}

func (h *inbox) pop() packet {
	first, last := (*h)[0], len(*h)-1
	(*h)[0], (*h)[last] = (*h)[last], packet{}
	*h = (*h)[:last]
	for heap, i := *h, 0; ; {
		child := 2*i + 1
		if child+1 < last && heap.before(child+1, child) {
			child++
		}
		if child >= last || !heap.before(child, i) {
			return first
		}
		heap[i], heap[child] = heap[child], heap[i]
		i = child
	}
}
