package mesh

import (
	"errors"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/wire"
)

const (
	// MaxLetterBytes bounds a question or an answer, and leaves room in a control frame for its path.
	MaxLetterBytes = maxFrameBytes - 64<<10
	maxLetterHops  = 32
)

// The kinds of letter. All but the first travel back along the question's path.
const (
	questionLetter = iota + 1
	answerLetter
	failureLetter // its body says why there is no answer
	thriftLetter  // a metered link would not carry a routine question
)

// letter is a question, or what came of it.
type letter struct {
	kind, id  uint64
	routine   bool
	metered   bool // it has crossed a metered link
	topic, to string
	// path lists the sites that a question has left, the asker first. A reply loses one at each hop.
	path []string
	body []byte
}

func (l *letter) encode() []byte {
	out := wire.AppendNumbers(nil, l.kind, l.id, wire.Bit(l.routine)|wire.Bit(l.metered)<<1)
	out = wire.AppendNumbers(wire.AppendNames(out, l.topic, l.to), uint64(len(l.path)))
	return append(wire.AppendNames(out, l.path...), l.body...)
}

func decodeLetter(data []byte) (letter, error) {
	r := wire.NewReader(data)
	l := letter{kind: r.Number(), id: r.Number()}
	flags := r.Number()
	l.routine, l.metered = flags&1 != 0, flags&2 != 0
	l.topic, l.to, l.path = r.Name(), r.Name(), r.Names(maxLetterHops)
	if l.body = r.Rest(); r.Err() == nil && (len(l.path) == 0 || len(l.body) > MaxLetterBytes) {
		return l, errors.New("it has no path, or is too long")
	}
	return l, r.Err()
}

func (l *letter) reply(kind uint64, body []byte) letter {
	return letter{kind: kind, id: l.id, routine: l.routine, metered: l.metered, to: l.to, path: slices.Clone(l.path), body: body}
}
