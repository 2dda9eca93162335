package predict

const (
	// maxLogit bounds the logarithm of a probability's odds, in 256ths.
	maxLogit = 2047

	// A counter holds a probability above a count of its updates. It is stored less even odds, so that zero is a new one.
	countBits = 4
	maxCount  = 1<<countBits - 1
	evenOdds  = certain / 2 << countBits

	unitWeight   = 1 << 16
	maxWeight    = 8 * unitWeight
	learningRate = 10 // as a shift
)

// contexts are the circumstances of one decision, each of which has its own counter.
type contexts [4]uint32

var logistic, logit = logisticTables()

func logisticTables() (logistic [2*maxLogit + 1]int16, logit [certain]int16) {
	const one, step = 1 << 32, 4278222805 // the step is e to the power of -1/256
	for x, odds := 0, uint64(one); x <= maxLogit; x, odds = x+1, odds*step>>32 {
		p := int16(min(certain*one/(one+odds), certain-1))
		logistic[maxLogit+x], logistic[maxLogit-x] = p, certain-p
	}
	x := 0
	for p := range logit {
		for x < 2*maxLogit && int(logistic[x]) < p {
			x++
		}
		logit[p] = int16(x - maxLogit)
	}
	return logistic, logit
}

// rates is how far a counter moves towards each outcome, in 65536ths. A new one moves most.
var rates = [maxCount + 1]int32{43690, 26214, 18724, 14563, 11915, 10082, 8738, 7710, 6898, 6241, 5461, 4681, 4096, 3276, 2730, 1638}

// mixer learns how far to trust each context in one kind of decision, according to how often that context has been met.
// Weights are stored less their first value.
type mixer [len(contexts{})][(maxCount + 1) / 2]int32

const firstWeight = unitWeight * 3 / 8

// counters is a hash table whose length is a power of two. A collision only makes a prediction worse.
type counters []uint16

// bit codes one decision, and learns from it. Decisions that share their contexts differ in node.
func (t counters) bit(c *Coder, m *mixer, in *contexts, node uint32, set bool) bool {
	var (
		slots   [len(in)]*uint16
		weights [len(in)]*int32
		logits  [len(in)]int32
		sum     int64
	)
	for i, context := range in {
		slots[i] = &t[(context+node)*0x9e3779b1>>16&uint32(len(t)-1)]
		counter := *slots[i] ^ evenOdds
		weights[i], logits[i] = &m[i][counter&maxCount/2], int32(logit[counter>>countBits])
		sum += int64(*weights[i]+firstWeight) * int64(logits[i])
	}
	probability := int32(logistic[maxLogit+min(max(sum>>16, -maxLogit), maxLogit)])
	var outcome int32
	if set = c.bit(set, probability); set {
		outcome = certain - 1
	}
	for i, slot := range slots {
		*weights[i] = min(max(*weights[i]+(outcome-probability)*logits[i]>>learningRate, -maxWeight), maxWeight)
		counter := int32(*slot ^ evenOdds)
		p, count := counter>>countBits, counter&maxCount
		p += ((outcome-p)*rates[count] + 1<<15) >> 16
		*slot = uint16(p<<countBits|min(count+1, maxCount)) ^ evenOdds
	}
	return set
}

// byte codes eight decisions, from the highest bit down.
func (t counters) byte(c *Coder, m *mixer, in *contexts, value byte) byte {
	node := uint32(1)
	for ; node < 1<<8; value <<= 1 {
		set := t.bit(c, m, in, node, value >= 0x80)
		if node <<= 1; set {
			node++
		}
	}
	return byte(node)
}

// hash makes a context of a value. Each use has a kind of its own.
func hash(kind, value uint32) uint32 {
	h := (value + kind<<27 + kind) * 0x85ebca6b
	return (h ^ h>>15) * 0xc2b2ae35
}
