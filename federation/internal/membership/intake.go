package membership

import (
	"encoding/binary"
	"errors"
	"sync"
	"time"
)

// Serf trusts its members: it queues and remembers whatever they send, and expands what is compressed.
// So a site takes from each neighbour only a few times what an honest one can send, and nothing compressed.
const (
	intakeBytesPerSecond = 4 << 10
	intakeBurstBytes     = 1 << 20
	// A join costs joinBytes beside what it brings, since memberlist sets memory aside for the sizes that it announces.
	joinBytes = 32 << 10
)

// These are the first bytes of memberlist's messages.
const (
	pushPullMessage   = 6
	compoundMessage   = 7
	compressedMessage = 9
	checksumMessage   = 12
)

var errRefusedGossip = errors.New("the neighbour has sent too much gossip, or a stream that is no join")

// intake has a token bucket for each neighbour. The zero value is ready.
type intake struct {
	mu     sync.Mutex
	fullAt map[string]time.Time // when each bucket will have filled again
}

func (in *intake) allows(neighbour string, bytes int) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	owed := max(0, time.Until(in.fullAt[neighbour])) + time.Duration(bytes)*time.Second/intakeBytesPerSecond
	if owed > intakeBurstBytes/intakeBytesPerSecond*time.Second {
		return false
	}
	if in.fullAt == nil {
		in.fullAt = map[string]time.Time{}
	}
	in.fullAt[neighbour] = time.Now().Add(owed)
	return true
}

// plainPacket reports whether a packet is one message or a list of them, with nothing compressed or nested.
func plainPacket(packet []byte) bool {
	if len(packet) >= 5 && packet[0] == checksumMessage {
		packet = packet[5:]
	}
	if len(packet) < 2 || packet[0] != compoundMessage {
		return plainMessage(packet)
	}
	end := 2 + 2*int(packet[1])
	if end > len(packet) {
		return false
	}
	for sizes, rest := packet[2:end], packet[end:]; len(sizes) > 0; sizes = sizes[2:] {
		size := int(binary.BigEndian.Uint16(sizes))
		if size > len(rest) || !plainMessage(rest[:size]) {
			return false
		}
		rest = rest[size:]
	}
	return true
}

func plainMessage(message []byte) bool {
	return len(message) > 0 && message[0] != compoundMessage && message[0] != compressedMessage
}
