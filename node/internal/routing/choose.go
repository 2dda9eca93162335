package routing

import (
	"cmp"
	"math/rand/v2"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/topology/match"
)

// choose picks the one binding that gets the message from a consistent-hash or local-random exchange, or nil if none takes it.
func (p *Plan[Q]) choose(through *routes[Q]) (chosen *Binding[Q]) {
	spec, best := &through.spec, -1.0
	input := match.HashInput(cmp.Or(spec.HashHeader, spec.HashProperty), p.Message.Key, &p.Parsed)
	through.index.Find("", &p.Parsed, func(b *Binding[Q]) bool {
		if p.Examined++; !b.Spec.Accepts(spec.Type, &p.Parsed) {
			return false
		}
		var score float64
		if spec.Type == ConsistentHash {
			score = match.HashScore(input, b.Spec.Target, b.Spec.Key)
		} else {
			score = rand.Float64()
		}
		if score > best {
			chosen, best = b, score
		}
		return false
	})
	return chosen
}

// Check refuses a binding that makes no sense for the type of its source.
func (s *BindingSpec) Check(exchangeType string) error {
	_, weighs := match.Weight(s.Key)
	retained, _ := s.Arguments.Get(message.HeaderRetained)
	fault := ""
	switch {
	case exchangeType == ConsistentHash && !weighs:
		fault = "its key is a weight, and must be an integer greater than 0"
	case exchangeType == LocalRandom && s.Key != "":
		fault = "its key must be empty"
	case exchangeType == LocalRandom && s.ToExchange:
		fault = "it must lead to a queue"
	case match.ChoosesOne(exchangeType) && retained == true:
		fault = "it cannot ask for retained values"
	default:
		return CheckHeaderMatch(exchangeType, s.Arguments)
	}
	return errs.Newf(errs.PreconditionFailed, "invalid binding with key '%s' to exchange '%s' of type %s: %s", s.Key, s.Source, exchangeType, fault)
}
