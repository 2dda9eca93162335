package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"
)

const (
	minBodyBytes = 64
	maxBodyBytes = 512 << 10
	// poolBytes is far beyond any batch, so compression cannot gain from the pool's repeating.
	poolBytes = 16 << 20

	numberPrefix = `{"seq":`
	// firstNumber keeps every number ten digits wide, and so every body the same size.
	firstNumber = 1_000_000_000
	headBytes   = len(numberPrefix) + 10
)

// workload holds the tails of JSON bodies, made in advance so that making them is not measured.
type workload [][]byte

func newWorkload(sizeBytes, variants int) workload {
	random := rand.New(rand.NewPCG(1, uint64(sizeBytes)))
	tails := make(workload, variants)
	for i := range tails {
		tails[i] = randomTail(random, sizeBytes-headBytes)
	}
	return tails
}

func randomTail(random *rand.Rand, sizeBytes int) []byte {
	measures := []string{"temperature", "pressure", "voltage", "flow", "speed", "level", "torque", "humidity"}
	states := []string{"ok", "idle", "degraded", "starting", "calibrating"}
	const lastField, closing = `,"id":"`, `"}`
	tail := make([]byte, 0, sizeBytes)
	for i := 0; ; i++ {
		field := fmt.Sprintf(`,"%s_%d":{"value":%.3f,"at":%d,"state":%q}`, measures[random.IntN(len(measures))], i,
			random.NormFloat64()*300, 1_700_000_000_000+random.Int64N(1e9), states[random.IntN(len(states))])
		if len(tail)+len(field)+len(lastField)+len(closing) > sizeBytes {
			break
		}
		tail = append(tail, field...)
	}
	tail = append(tail, lastField...)
	for len(tail)+len(closing) < sizeBytes {
		tail = strconv.AppendInt(tail, random.Int64N(16), 16)
	}
	return append(tail, closing...)
}

func (w workload) append(body []byte, number int) []byte {
	body = strconv.AppendInt(append(body, numberPrefix...), int64(firstNumber+number), 10)
	return append(body, w[number%len(w)]...)
}

// check says why body is not, byte for byte, the message that is due.
func (w workload) check(body []byte, due int) error {
	if len(body) < headBytes || !bytes.HasPrefix(body, []byte(numberPrefix)) {
		return fmt.Errorf("message %d is damaged", due)
	}
	number, err := strconv.Atoi(string(body[len(numberPrefix):headBytes]))
	number -= firstNumber
	switch {
	case err == nil && number < due:
		return fmt.Errorf("message %d arrived twice", number)
	case err == nil && number > due:
		return fmt.Errorf("message %d is lost or out of order: %d came in its place", due, number)
	case err != nil || !bytes.Equal(body[headBytes:], w[due%len(w)]):
		return fmt.Errorf("message %d is damaged", due)
	}
	return nil
}
