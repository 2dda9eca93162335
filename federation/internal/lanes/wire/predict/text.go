package predict

const (
	windowBytes  = 1 << 13
	indexBits    = 11
	textCounters = 1 << 14

	// A match is looked for by the last few bytes, in both of these lengths.
	shortMatch, longMatch = 3, 6
	// trustedMatch is the length from which no better one is looked for.
	trustedMatch = 16
)

// Text predicts messages. It guesses that each byte repeats what followed the same bytes before, and spells it
// out only where that fails. It takes 45 KiB, and its zero value is ready.
type Text struct {
	window   [windowBytes]byte
	index    [1 << indexBits]uint16 // where the window went on after some bytes
	counters [textCounters]uint16

	guessing [3]mixer
	spelling [2]mixer

	at, start uint16 // in the window, which they go round; start is that of the last message
	match     uint16 // where the guess is
	matched   uint32 // how many bytes before it agree
	recent    uint64 // the last bytes
	classes   uint32 // and their classes
	word      uint32 // how many letters and digits have just passed
}

// Code writes a message, or reads one of that length into it.
func (t *Text) Code(c *Coder, message []byte) {
	table := counters(t.counters[:])
	t.match, t.start, t.matched, t.recent, t.classes, t.word = t.start, t.at, trustedMatch, 0, 0, 0
	for i, b := range message {
		guess, last := t.window[t.match%windowBytes], uint32(t.recent&0xff)
		trust := min(t.matched, 1) + min(t.matched/longMatch, 1)
		in := contexts{
			hash(1, min(t.matched, trustedMatch)<<8|class(guess)<<2|t.classes&3),
			hash(2, trust<<16|last<<8|uint32(guess)),
			hash(3, t.word<<8|class(guess)<<4|t.classes&15),
			hash(4, trust),
		}
		if trust == 2 {
			in[3] = hash(5, uint32(t.recent&0xffff)<<8|uint32(guess))
		}
		if table.bit(c, &t.guessing[trust], &in, 0, b == guess) {
			b = guess
		} else {
			in = contexts{hash(6, t.classes&0xff), hash(7, last), hash(8, min(t.word, 16)), hash(9, class(guess))}
			if trust == 2 {
				in[2], in[3] = hash(10, uint32(t.recent&0xffffff)), hash(11, uint32(guess))
			}
			b = table.byte(c, &t.spelling[trust/2], &in, b)
		}
		if c.reading {
			message[i] = b
		}
		t.advance(b, b == guess)
	}
}

func (t *Text) advance(b byte, guessed bool) {
	t.window[t.at%windowBytes] = b
	t.at, t.match, t.recent, t.classes = t.at+1, t.match+1, t.recent<<8|uint64(b), t.classes<<2|class(b)
	if t.matched++; !guessed {
		t.matched = 0 // the match is kept until a better one shows, since a changed value often keeps its width
	}
	if t.word = min(t.word+1, 0xff); class(b) == punctuation {
		t.word = 0
	}
	for _, length := range [...]int{longMatch, shortMatch} {
		slot := &t.index[(t.recent<<(64-8*length)>>(64-8*length)+uint64(length))*0x9e3779b97f4a7c15>>(64-indexBits)]
		if t.matched < trustedMatch {
			if agreed := t.agreement(*slot); agreed > t.matched && agreed >= shortMatch {
				t.match, t.matched = *slot, agreed
			}
		}
		*slot = t.at
	}
}

// agreement counts the bytes before a place in the window that equal the latest ones.
func (t *Text) agreement(place uint16) (count uint32) {
	if (t.at-place)%windowBytes == 0 {
		return 0
	}
	for back := uint16(1); count < trustedMatch && t.window[(place-back)%windowBytes] == t.window[(t.at-back)%windowBytes]; back++ {
		count++
	}
	return count
}

const (
	punctuation = iota
	digit
	hexLetter
	letter
)

func class(b byte) uint32 {
	switch lower := b | 0x20; {
	case b >= '0' && b <= '9':
		return digit
	case lower >= 'a' && lower <= 'f':
		return hexLetter
	case lower > 'f' && lower <= 'z' || b >= 0x80:
		return letter
	}
	return punctuation
}
