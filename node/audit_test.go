package node_test

import (
	"testing"

	"github.com/ferrymq/ferry/federation"
)

// audited sends from a to c by way of b.
func audited(backlog string) string {
	return sites("a", "b", "c") + `link = [{ between = ["b", ["a", "c"]] }]
federation = [{ name = "up", exchange = "amq.fanout", from = "a", to = "c", backlog = {` + backlog + `} }]
queue = [{ name = "q", at = "c", bind = [{ exchange = "amq.fanout" }] }]`
}

func (s *site) audit() federation.Audit {
	s.t.Helper()
	audit, err := s.Audit(s.t.Context())
	check(s.t, err)
	return audit
}

// wholeAudit waits until every site answers.
func (s *site) wholeAudit() (audit federation.Audit) {
	s.network.until("every site answers an audit", func() bool {
		audit = s.audit()
		return len(audit.NotAsked) == 0
	})
	return audit
}

func TestAuditSaysWhereMessagesAreHeldAndWhichRuleDroppedThem(t *testing.T) {
	t.Parallel()
	n, all := start(t, audited(`keep = "latest"`))
	a, b, c := all[0], all[1], all[2]
	c.stop()
	a.connect().publish("amq.fanout", "other", "0")
	n.until("the relay has a copy", func() bool { return len(b.Status().Relayed) > 0 })
	audit := a.audit()
	equal(t, "not asked", len(audit.NotAsked) == 1 && audit.NotAsked[0].Site == "c" && audit.Balanced && !audit.Flows[0].Verified, true)
	equal(t, "held at", audit.Flows[0].HeldAt, []federation.Holder{{Site: "a", Messages: 1}, {Site: "b", Messages: 1}})

	b.stop()
	a.connect().publish("amq.fanout", "same", "1", "2", "3")
	equal(t, "apart", a.audit().Total, federation.Account{Confirmed: 4, Held: 2, Skipped: 2})
	a.restart()
	b.start()
	c.start()
	c.awaitReady("q", 2)
	audit = b.wholeAudit()
	equal(t, "together", audit.Total, federation.Account{Confirmed: 4, Delivered: 2, Dropped: 2})
	equal(t, "rule", audit.Flows[0].DroppedBy, []federation.Drop{{Lane: "up", Rules: []string{"keep latest"}, Messages: 2}})
}

func TestAuditBalancesWhileMessagesFlow(t *testing.T) {
	t.Parallel()
	_, all := start(t, audited(""))
	all[2].wholeAudit()
	client, done := all[0].connect(), make(chan struct{})
	go func() {
		defer close(done)
		for range 100 {
			client.publish("amq.fanout", "", numbered(5)...)
		}
	}()
	for flowing := true; flowing; {
		select {
		case <-done:
			flowing = false
		default:
		}
		if audit := all[2].audit(); !audit.Balanced || audit.Total.Confirmed != audit.Total.Delivered+audit.Total.Held || audit.Total.Forgotten > 0 {
			t.Errorf("%+v", audit)
		}
	}
}

func TestAuditShowsWhatAWipeHasTaken(t *testing.T) {
	t.Parallel()
	n, all := start(t, audited(""))
	a, c := all[0], all[2]
	send := func(ready int, bodies ...string) {
		a.connect().publish("amq.fanout", "", bodies...)
		c.awaitReady("q", ready)
		n.settle()
	}
	send(2, "1", "2")
	a.wipe()
	equal(t, "origin wiped", c.wholeAudit().Total, federation.Account{Forgotten: 2})
	send(5, "3", "4", "5")
	a.restart()
	send(6, "6")
	equal(t, "and sending", c.wholeAudit().Total, federation.Account{Confirmed: 4, Delivered: 4, Forgotten: 2})

	c.wipe()
	equal(t, "destination wiped", a.wholeAudit().Total, federation.Account{Confirmed: 4, Lost: 4})
	send(1, "7")
	audit := a.wholeAudit()
	equal(t, "and receiving", audit.Total, federation.Account{Confirmed: 5, Delivered: 1, Lost: 4})
	equal(t, "balanced", audit.Balanced, false)
}
