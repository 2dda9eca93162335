package http

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/translate"
)

func replayMessage(r *request) (any, error) {
	if err := r.checkNoBody(); err != nil {
		return nil, err
	}
	outcomes, err := r.client.Inspect(r.PathValue("queue")).Replay(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return outcomes[0].Home, conflict(outcomes[0].Err)
}

// replayTally is the answer to a replay of a whole queue.
type replayTally struct {
	Replayed int    `json:"replayed"`
	Failed   int    `json:"failed"`
	Reason   string `json:"reason,omitempty"` // of the first that failed
	Next     string `json:"next,omitempty"`
}

// replayQueue replays the dead letters that match a search. It leaves those that arrive after it began, or it would
// never end while a consumer rejects them again. So the cursor has the last position, as well as the message to go on from.
func replayQueue(r *request) (any, error) {
	cursor, wanted := r.text("after"), readSearch(r)
	if err := r.checkNoBody(); err != nil {
		return nil, err
	}
	inspector := r.client.Inspect(r.PathValue("queue"))
	last, err := inspector.LastPosition()
	if err != nil {
		return nil, err
	}
	after, digits, _ := strings.Cut(cursor, ".")
	if cursor != "" {
		if last, err = strconv.ParseUint(digits, 10, 64); err != nil {
			return nil, errors.New(`after: expected the "next" of an earlier replay`)
		}
	}
	var tally replayTally
	for started := time.Now(); ; {
		found, next, err := inspector.Browse(after, maxPage)
		if err := cmp.Or(err, r.Context().Err()); err != nil {
			return nil, err
		}
		outcomes, err := inspector.Replay(deadAmong(inspector, found, wanted, last)...)
		if err != nil {
			return nil, err
		}
		tally.add(outcomes)
		if after = next; next == "" || len(found) > 0 && found[len(found)-1].Position >= last {
			return tally, nil
		}
		if time.Since(started) > maxSearchTime {
			tally.Next = fmt.Sprintf("%s.%d", after, last)
			return tally, nil
		}
	}
}

func deadAmong(inspector broker.Inspector, found []queue.Browsed, wanted search, last uint64) (ids []string) {
	for i := range found {
		properties := translate.Decode(&found[i].Message, found[i].Headers)
		if _, dead := inspector.Home(&found[i]); dead && found[i].Position <= last && wanted.matches(&found[i], &properties) {
			ids = append(ids, found[i].ID)
		}
	}
	return ids
}

func (t *replayTally) add(outcomes []broker.Replayed) {
	for _, each := range outcomes {
		if each.Err == nil {
			t.Replayed++
		} else if t.Failed++; t.Reason == "" {
			t.Reason = each.Err.Error()
		}
	}
}
