package load

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strconv"
	"time"
)

const (
	minBodyBytes = 64
	maxBodyBytes = 1 << 20
	// poolBytes is beyond any compressor's window, so none gains from the pool's repeating.
	poolBytes = 16 << 20

	markBytes  = 24
	jsonPrefix = `{"id":"`
	// signature tells any run's messages from other people's.
	signature = 0x46657272
)

// Mark is what a body says of itself.
type Mark struct {
	Run       uint32
	Publisher uint16
	Number    uint64        // below 2^48
	Sent      time.Duration // since the run began
}

// Bodies makes and checks messages: a scrambled Mark, then one of many tails that were made in advance.
type Bodies struct {
	random    bool
	tailBytes int
	pool      []byte
}

// NewBodies makes JSON that looks like telemetry, or else random bytes.
func NewBodies(sizeBytes int, random bool) *Bodies {
	return newBodies(sizeBytes, random, poolBytes/sizeBytes)
}

func newBodies(sizeBytes int, random bool, variants int) *Bodies {
	b := &Bodies{random: random, tailBytes: sizeBytes - len(jsonPrefix) - 2*markBytes}
	source := rand.NewChaCha8([32]byte{})
	if random {
		b.tailBytes = sizeBytes - markBytes
		b.pool = make([]byte, variants*b.tailBytes)
		_, _ = source.Read(b.pool) // it never fails
		return b
	}
	b.pool = make([]byte, 0, variants*b.tailBytes)
	for generator := rand.New(source); len(b.pool) < variants*b.tailBytes; {
		b.pool = appendReadings(b.pool, generator, len(b.pool)+b.tailBytes)
	}
	return b
}

// appendReadings ends a JSON object, exactly at the given length of out.
func appendReadings(out []byte, random *rand.Rand, end int) []byte {
	measures := [...]string{"temperature", "pressure", "voltage", "flow", "speed", "level", "torque", "humidity"}
	states := [...]string{"ok", "idle", "degraded", "starting", "calibrating"}
	const lastField, closing, digits = `,"x":"`, `"}`, "0123456789abcdef"
	out = append(out, '"')
	for i := int64(0); ; i++ {
		field := append(append(append(out, `,"`...), measures[random.IntN(len(measures))]...), '_')
		field = append(strconv.AppendInt(field, i, 10), `":{"value":`...)
		field = strconv.AppendFloat(field, float64(int(random.NormFloat64()*300_000))/1000, 'f', -1, 64)
		field = strconv.AppendInt(append(field, `,"at":`...), 1_700_000_000_000+random.Int64N(1e9), 10)
		field = append(append(append(field, `,"state":"`...), states[random.IntN(len(states))]...), `"}`...)
		if len(field)+len(lastField)+len(closing) > end {
			break
		}
		out = field
	}
	for out = append(out, lastField...); len(out)+len(closing) < end; {
		out = append(out, digits[random.IntN(len(digits))])
	}
	return append(out, closing...)
}

// Append adds the body that bears the mark.
func (b *Bodies) Append(body []byte, m Mark) []byte {
	var raw [markBytes]byte
	first := scramble(uint64(m.Publisher)<<48 | m.Number)
	second := uint64(m.Sent) ^ scramble(first)
	binary.BigEndian.PutUint64(raw[:], first)
	binary.BigEndian.PutUint64(raw[8:], second)
	binary.BigEndian.PutUint64(raw[16:], (signature<<32|uint64(m.Run))^scramble(second))
	if b.random {
		body = append(body, raw[:]...)
	} else {
		body = hex.AppendEncode(append(body, jsonPrefix...), raw[:])
	}
	return append(body, b.tail(m)...)
}

// Read finds the mark that any Bodies gave a body, and says whether the rest is, byte for byte, what these would make.
func (b *Bodies) Read(body []byte) (m Mark, marked, intact bool) {
	if len(body) < minBodyBytes {
		return Mark{}, false, false
	}
	raw, tail := [markBytes]byte(body), body[markBytes:]
	if text, isJSON := bytes.CutPrefix(body, []byte(jsonPrefix)); isJSON {
		if _, err := hex.Decode(raw[:], text[:2*markBytes]); err != nil {
			return Mark{}, false, false
		}
		tail = text[2*markBytes:]
	}
	first, second := binary.BigEndian.Uint64(raw[:]), binary.BigEndian.Uint64(raw[8:])
	identity, run := unscramble(first), binary.BigEndian.Uint64(raw[16:])^scramble(second)
	m = Mark{Run: uint32(run), Publisher: uint16(identity >> 48), Number: identity & (1<<48 - 1), Sent: time.Duration(second ^ scramble(first))}
	return m, run>>32 == signature, bytes.Equal(tail, b.tail(m))
}

// tail gives each publisher a place of its own in the pool, so that none repeats what another has just sent.
func (b *Bodies) tail(m Mark) []byte {
	const goldenRatio = 40503 // of 2^16
	variants := uint64(len(b.pool) / b.tailBytes)
	start := uint64(m.Publisher*goldenRatio) * variants >> 16
	return b.pool[int((start+m.Number)%variants)*b.tailBytes:][:b.tailBytes]
}

// The multipliers are each other's inverse modulo 2^64.
const forwards, backwards = 0x9e3779b97f4a7c15, 0xf1de83e19937733d

// scramble makes counters and clocks look random, so that they do not compress.
func scramble(x uint64) uint64 {
	x *= forwards
	return (x ^ x>>32) * forwards
}

func unscramble(x uint64) uint64 {
	x *= backwards
	return (x ^ x>>32) * backwards
}
