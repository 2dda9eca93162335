package routing

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/topology/match"
)

func TestHeaderIndexOffersEveryLiveBindingThatMatches(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	names, values := []string{"a", "b", "c", "x-d"}, []any{nil, "1", "", int8(1), int64(1), int32(2), true, []byte("1"), 1.5}
	table := func(most int) (fields props.Table) {
		for range random.IntN(most + 1) {
			fields = append(fields, props.Field{Name: names[random.IntN(len(names))], Value: values[random.IntN(len(values))]})
		}
		return fields
	}
	index := NewIndex[*BindingSpec](Headers)
	var live []*BindingSpec
	for range 2000 {
		spec := &BindingSpec{Arguments: table(3).Set("x-match", headerMatchModes[random.IntN(len(headerMatchModes))])}
		index.Add(spec, spec)
		if live = append(live, spec); len(live) > 30 {
			index.Remove(live[0], live[0])
			live = live[1:]
		}
		headers := table(12)
		var offered []*BindingSpec
		index.findByHeaders(headers, func(each *BindingSpec) bool {
			offered = append(offered, each)
			return false
		})
		for _, each := range live {
			if headersMatch(each.Arguments, headers) && !slices.Contains(offered, each) {
				t.Fatalf("%v matches %v, but was not offered", each.Arguments, headers)
			}
		}
	}
	for _, each := range live {
		index.Remove(each, each)
	}
	if !index.byKey.empty() {
		t.Fatal("removed bindings remain")
	}
}

func TestEveryTypeOfExchangeIsIndexedAsItsKeysMatch(t *testing.T) {
	t.Parallel()
	keys := []string{"", "a", "a.b", "a.*", "#"}
	for _, exchangeType := range append(match.ExchangeTypes(), "unheard-of") {
		known := exchangeType != "unheard-of"
		for _, bound := range keys {
			index, spec := NewIndex[*BindingSpec](exchangeType), &BindingSpec{Key: bound}
			index.Add(spec, spec)
			for _, key := range keys {
				found := index.Find(key, &message.Parsed{}, func(*BindingSpec) bool { return true })
				if want := known && match.Key(exchangeType, bound, key); found != want {
					t.Errorf("%s exchange, bound with %q: found for key %q is %v", exchangeType, bound, key, found)
				}
			}
		}
	}
}
