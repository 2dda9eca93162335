package membership

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

// converse passes messages both ways until there are no more, and returns their size.
func converse(t *testing.T, a, b *Exchange, allowance Allowance) (bytes int) {
	t.Helper()
	for quiet := 0; quiet < 2; a, b = b, a {
		messages, _ := a.Due(allowance, true)
		if quiet++; len(messages) > 0 {
			quiet = 0
		}
		for _, message := range messages {
			bytes += len(message)
			check(t, b.Receive(message, true))
		}
	}
	return bytes
}

func TestAnyTwoDirectoriesConverge(t *testing.T) {
	names := []string{"a", "b", "c", "d", "e"}
	n := newNetwork(t, names...)
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 1))
		sides, all := []*Records{n.records("a"), n.records("b")}, n.records("a")
		for range random.IntN(200) {
			record := fmt.Appendf([]byte{admissionKind}, "site-%d key-%d", random.IntN(50), random.IntN(3))
			if site := names[2+random.IntN(3)]; random.IntN(20) == 0 {
				record = signRecord(n.sites[site], site, 1+random.Uint64N(3), fmt.Sprint("host:", 1+random.IntN(3)), "").encoded
			}
			check(t, sides[random.IntN(2)].Add(record))
			check(t, all.Add(record))
		}
		a, b := NewExchange(sides[0]), NewExchange(sides[1])
		if converse(t, a, b, Unlimited); sides[0].Digest() != all.Digest() || sides[1].Digest() != all.Digest() || !a.Finished() || !b.Finished() {
			t.Fatalf("seed %d: the sides hold %d and %d of %d records", seed, len(sides[0].byID), len(sides[1].byID), len(all.byID))
		}
	}
}

func TestSitesThatMeetSendOnlyWhatDiffers(t *testing.T) {
	n := newNetwork(t, "a", "b")
	a, b := n.records("a"), n.records("b")
	for i := range 1000 {
		check(t, a.AddAdmission(fmt.Append(nil, "site-", i, " ", strings.Repeat("k", 400))))
	}
	// A transfer that is cut keeps what has arrived.
	from, to := NewExchange(a), NewExchange(b)
	for range 100 {
		messages, _ := from.Due(Unlimited, false)
		for _, message := range messages {
			check(t, to.Receive(message, true))
		}
		from, to = to, from
	}
	meet := func() int { return converse(t, NewExchange(a), NewExchange(b), Unlimited) }
	if rest := meet(); rest > 250_000 || a.Digest() != b.Digest() {
		t.Errorf("the second half of 400 KB took %d bytes", rest)
	}
	if bytes := meet(); bytes > 32 {
		t.Errorf("equal directories took %d bytes", bytes)
	}
	check(t, a.AddAdmission([]byte("site-7 another key")))
	if bytes := meet(); bytes > 4000 || len(b.Admissions("site-7")) != 2 {
		t.Errorf("one difference took %d bytes", bytes)
	}
}

func TestASpentBudgetHoldsBackOnlyOtherSitesChanges(t *testing.T) {
	n := newNetwork(t, "hub", "ship", "rover")
	hub, ship := n.records("hub"), n.records("ship")
	toShip, toHub := NewExchange(hub), NewExchange(ship)
	converse(t, toShip, toHub, Exhausted)
	change := func(sequence uint64, address string) {
		hub.Publish(address, "", time.Time{})
		check(t, hub.AddAdmission([]byte("rover "+address)))
		check(t, hub.Add(signRecord(n.sites["rover"], "rover", sequence, address, "").encoded))
		for _, change := range hub.TakeChanges() {
			toShip.Queue(change)
		}
		converse(t, toShip, toHub, Exhausted)
	}
	change(1, "first:1")
	change(2, "second:1")
	if len(ship.Admissions("rover")) != 2 || ship.byID[addressID("hub")].Address != "second:1" || ship.byID[addressID("rover")].Address != "first:1" {
		t.Errorf("the ship holds %v", ship.byID)
	}
	if converse(t, toShip, toHub, Rationed); ship.Digest() != hub.Digest() {
		t.Error("the ship never caught up")
	}
}
