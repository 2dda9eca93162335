package monitor

import (
	"slices"
	"sync"

	"github.com/ferrymq/ferry/topology"
)

// addNextHops says which link each backlog waits for. Where no route is left, that is the first link of the declared path.
func (s *Status) addNextHops(self string, t *topology.Topology) {
	via, links := map[string]string{}, map[string]*LinkStatus{}
	for _, site := range s.Sites {
		via[site.Name] = site.Via
	}
	for _, link := range pointers(s.Links) {
		links[link.Peer] = link
	}
	declared := sync.OnceValue(func() map[string]topology.Path { return t.Paths(self, nil) })
	for n, backlog := range slices.Concat(pointers(s.Backlogs), pointers(s.Relayed)) {
		switch {
		case backlog.Messages == 0 || backlog.To == "" || backlog.To == self:
		case via[backlog.To] != "":
			backlog.Via = via[backlog.To]
		case links[backlog.To] != nil:
			backlog.Via = backlog.To
		case len(declared()[backlog.To].Hops) > 0:
			backlog.Via = declared()[backlog.To].Hops[0]
		}
		if link := links[backlog.Via]; link != nil && n < len(s.Backlogs) {
			link.BacklogMessages += backlog.Messages
		} else if link != nil {
			link.RelayedMessages += backlog.Messages
		}
	}
}
