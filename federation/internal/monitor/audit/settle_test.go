package audit

import (
	"math/rand/v2"
	"testing"

	"github.com/ferrymq/ferry/federation/internal/lanes"
)

func TestDisagreementsAreFoundAndRacesAreNot(t *testing.T) {
	rule := []string{"max_age"}
	for name, c := range map[string]struct {
		sent     Sent
		received lanes.Tally
		later    *Sent
		want     Account
	}{
		"in flight":        {Sent{Accepted: 10, Delivered: 4, Held: 6}, lanes.Tally{Received: 7}, nil, Account{Confirmed: 10, Delivered: 7, Held: 3}},
		"later traffic":    {Sent{Accepted: 10, Delivered: 4, Held: 6}, lanes.Tally{Received: 15}, &Sent{Accepted: 20}, Account{Confirmed: 10, Delivered: 10}},
		"skipped but sent": {Sent{Accepted: 10, Skipped: 4, Held: 6, Rules: rule}, lanes.Tally{Received: 1}, nil, Account{Confirmed: 10, Delivered: 1, Skipped: 3, Held: 6}},
		"restored origin":  {Sent{Accepted: 10, Delivered: 10}, lanes.Tally{Received: 13, Beyond: 3}, nil, Account{Confirmed: 10, Delivered: 10, Forgotten: 3}},
		"destination restored to before the origin's restart": {
			Sent{Accepted: 10, Delivered: 10, Latest: []lanes.EpochCount{{Epoch: 2, Messages: 3}}}, lanes.Tally{Other: 7}, nil, Account{Confirmed: 10, Delivered: 7, Unaccounted: 3},
		},
		"origin restored to before its first skip": {
			Sent{Accepted: 10, Delivered: 9, Dropped: 1}, lanes.Tally{Received: 12, Dropped: 1, Beyond: 3}, nil, Account{Confirmed: 10, Delivered: 9, Dropped: 1, Forgotten: 3},
		},
		"wiped origin": {
			Sent{Accepted: 3, Held: 3, Latest: []lanes.EpochCount{{Epoch: 2, Messages: 3}}}, lanes.Tally{Other: 7}, nil, Account{Confirmed: 3, Held: 3, Forgotten: 7},
		},
		"damaged":         {Sent{Accepted: 10, Delivered: 8, Damaged: 2}, lanes.Tally{Received: 8, Damaged: 2}, nil, Account{Confirmed: 10, Delivered: 8, Lost: 2}},
		"retired":         {Sent{Accepted: 10, Delivered: 7, Released: 3}, lanes.Tally{Received: 7, Lost: 3}, nil, Account{Confirmed: 10, Delivered: 7, Released: 3}},
		"one is missing":  {Sent{Accepted: 10, Delivered: 10}, lanes.Tally{Received: 9}, nil, Account{Confirmed: 10, Delivered: 9, Unaccounted: 1}},
		"one too many":    {Sent{Accepted: 10, Delivered: 10}, lanes.Tally{Received: 11}, &Sent{Accepted: 10}, Account{Confirmed: 10, Delivered: 11, Unaccounted: -1}},
		"gone by no rule": {Sent{Accepted: 10, Delivered: 9, Dropped: 1}, lanes.Tally{Received: 9, Dropped: 1}, nil, Account{Confirmed: 10, Delivered: 9, Unaccounted: 1}},
		"drops differ":    {Sent{Accepted: 10, Delivered: 9, Dropped: 1, Rules: rule}, lanes.Tally{Received: 10}, nil, Account{Confirmed: 10, Delivered: 9, Unaccounted: 1}},
	} {
		got := Settle(Evidence{&c.sent, &c.received, c.later})
		if troubled := c.want.Lost != 0 || c.want.Unaccounted != 0 || c.want.Forgotten != 0; got.Account != c.want || troubled != (len(got.Notes) > 0) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

// An honest lane balances wherever its two ends have got to when each is asked.
func TestEveryMomentOfAnHonestLaneBalances(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		acked := random.IntN(10)
		accepted := acked + random.IntN(10)
		counted := acked + random.IntN(20)
		sent, received := Sent{Accepted: int64(accepted), Rules: []string{"max_age"}}, lanes.Tally{}
		for i := range max(accepted, counted) {
			dropped := random.IntN(3) == 0
			switch {
			case i >= accepted:
			case i < acked && dropped:
				sent.Dropped++
			case i < acked:
				sent.Delivered++
			case random.IntN(2) == 0:
				sent.Skipped++
			default:
				sent.Held++
			}
			if i < counted && dropped {
				received.Dropped++
			} else if i < counted {
				received.Received++
			}
		}
		o := Settle(Evidence{&sent, &received, &Sent{Accepted: int64(max(accepted, counted))}})
		if o.Confirmed != o.Delivered+o.Held+o.Dropped+o.Skipped || min(o.Delivered, o.Held, o.Dropped, o.Skipped) < 0 || o.Notes != nil {
			t.Fatalf("%+v and %+v give %+v", sent, received, o)
		}
	}
}
