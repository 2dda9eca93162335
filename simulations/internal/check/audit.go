package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// auditBacklogDrops compares the drops that both ends of each backlog report with those seen here.
// They must be equal, but for messages whose fate no client could see.
func (c *checker) auditBacklogDrops() []Failure {
	certain, unseen := map[Pair]int64{}, map[Pair]int64{}
	for id := range c.messages {
		state := &c.messages[id]
		for _, stop := range state.forecast.Backlogs {
			switch state.fates[nameOf(stop)] {
			case dropped:
				certain[Pair{stop.Site, stop.To}]++
			case unknown, perhapsDropped:
				unseen[Pair{stop.Site, stop.To}]++
			}
		}
	}
	c.unseenValues(unseen)
	claims := c.ending.Claims
	pairs := maps.Clone(certain)
	maps.Copy(pairs, claims.DroppedAtOrigin)
	maps.Copy(pairs, claims.DroppedAtDestination)
	var wrong tally
	repeated := c.mayHaveRepeated()
	for _, pair := range slices.SortedFunc(maps.Keys(pairs), comparePairs) {
		forgot := slices.ContainsFunc(c.Wipes, func(wipe journal.Span) bool { return wipe.Site == pair.From || wipe.Site == pair.To })
		if forgot || pair.To == "" || repeated && c.dialsOutside(pair.From) {
			continue
		}
		least, most := certain[pair], certain[pair]+unseen[pair]+unseen[Pair{From: pair.From}]
		atOrigin, atDestination := claims.DroppedAtOrigin[pair], claims.DroppedAtDestination[pair]
		agree := atOrigin == atDestination || pair.From == pair.To
		if c.ending.FaultStands || c.isRetired(pair.From) || c.isRetired(pair.To) {
			least, agree = 0, true // a drop counts only once the destination has heard of it
		}
		if !agree || atOrigin < least || max(atOrigin, atDestination) > most {
			wrong.add(func() string {
				return fmt.Sprintf("from %s to %s: the origin reports %d and the destination %d, but it was from %d to %d",
					pair.From, pair.To, atOrigin, atDestination, least, most)
			})
		}
	}
	return wrong.failures("drop-counts", "backlogs whose reported drops are wrong: %d")
}

func comparePairs(a, b Pair) int { return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To)) }

// auditQueueDrops does the same for queues, except where a restart or a deletion has reset the count.
// What a queue dead-letters is not audited, since it is checked where it arrives.
func (c *checker) auditQueueDrops() []Failure {
	certain, unseen, exempt := map[oracle.Place]int64{}, map[oracle.Place]int64{}, map[oracle.Place]bool{}
	for _, deletion := range c.Deletions {
		exempt[deletion.Queue] = true
	}
	for id := range c.messages {
		state := &c.messages[id]
		requeued := slices.ContainsFunc(state.arrivals, func(arrival int) bool {
			_, broke := c.Broken[c.Arrivals[arrival].Connection]
			return broke
		})
		for _, stop := range state.forecast.dropping {
			switch known := state.fates[nameOf(stop)]; {
			case stop.Lane != "":
			case stop.DeadLetter, c.Options(stop.Queue).Stream: // a stream also counts what it drops once it has been read
				exempt[stop.Queue] = true
			case known == dropped:
				certain[stop.Queue]++
			case known != passed || requeued:
				unseen[stop.Queue]++
			}
		}
	}
	var wrong tally
	for _, queue := range c.Versions[0].Oracle.Queues() {
		reported, least := c.ending.Claims.DroppedInQueue[queue], certain[queue]
		restarted := slices.ContainsFunc(c.Crashes, func(crash journal.Span) bool { return crash.Site == queue.Site })
		if most := least + unseen[queue]; !restarted && !exempt[queue] && (reported < least || reported > most) {
			wrong.add(func() string {
				return fmt.Sprintf("%v reports %d, but it was from %d to %d", queue, reported, least, most)
			})
		}
	}
	return wrong.failures("drop-counts", "queues whose reported drops are wrong: %d")
}
