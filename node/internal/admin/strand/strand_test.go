package strand

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/topology"
)

func TestWhatIsStrandedAtASite(t *testing.T) {
	parse := func(more string) *topology.Topology {
		parsed, problems := topology.Parse("t", []byte("network = 'n'\nsite.hub.address = 'hub:1'\n"+more))
		if parsed == nil {
			t.Fatal(problems)
		}
		return parsed
	}
	const shop, queue = "site.shop = {}\n", "[[queue]]\nname = 'q'\n"
	busy := &Holdings{Backlogs: []Backlog{{"sales", "hub", 5}}, Queues: []Queue{{Vhost: "/", Name: "q", Messages: 3}}}
	for _, c := range []struct {
		after string
		held  *Holdings
		want  []int64
	}{
		{shop + queue, busy, nil}, {shop, busy, []int64{3}}, {shop, nil, nil}, {shop + queue + "type = 'stream'", busy, []int64{3}},
		{queue, busy, []int64{5, 3}}, {queue, &Holdings{}, []int64{0}}, {queue, nil, []int64{Unknown}},
	} {
		before, after := parse(shop+queue), parse(c.after)
		var got []int64
		for _, each := range At("shop", before, after, c.held) {
			got = append(got, each.Messages)
		}
		if !slices.Equal(got, c.want) || len(got) > 0 && !Possible(topology.Diff(before, after)) {
			t.Errorf("%q with %+v strands %v, want %v", c.after, c.held, got, c.want)
		}
	}
}
