package bridge

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// pass makes it that much later for the edge's graces, which must then be read from the store again.
func (h *hub) pass(d time.Duration) {
	h.store.Update(func(tx *store.Tx) {
		graces := h.gracesOf(tx, "edge")
		for i := range graces {
			graces[i].hourEnds -= d
		}
		h.saveGraces(tx, "edge", graces)
		clear(h.guard.graces)
	})
}

func (h *hub) takesShovelled() bool {
	return h.takes("up", journey{queue: "inbox", moved: true}, broker.Message{Key: "up.1"})
}

// hoursTaken sends twice in every 25th hour, until that is refused.
func (h *hub) hoursTaken(send func() bool) (hours int) {
	for ; hours < 2*graceHours && send(); hours++ {
		if h.pass(59 * time.Minute); !send() {
			h.t.Errorf("hour %d was cut short", hours)
		}
		h.pass(24 * time.Hour)
	}
	return hours
}

func TestRemovedRuleServesForLimitedHoursOfUse(t *testing.T) {
	t.Parallel()
	h := startHub(t, guarded+guardedShovel)
	h.apply(guarded+guardedShovel+"# the same rules", guarded)
	if hours := h.hoursTaken(h.takesShovelled); hours != graceHours {
		t.Errorf("it served for %d hours", hours)
	}
	if _, parked, _ := h.ListParked(t.Context(), Filter{Lane: "up"}, 0); parked != 1 {
		t.Errorf("%d messages are parked", parked)
	}
	if !h.takes("sales", journey{}, broker.Message{Exchange: "sales", Key: "sale.edge.1"}) {
		t.Error("a rule in force has lapsed with it")
	}
	if h.apply(guarded + "# later"); h.takesShovelled() {
		t.Error("another version has brought it back")
	}
	h.apply(guarded + guardedShovel + "# the same rules")
	h.apply(guarded)
	if hours := h.hoursTaken(h.takesShovelled); hours != graceHours {
		t.Errorf("once restored and removed again, it served for %d hours", hours)
	}
}

func TestSignalsUnderARemovedRuleLapseToo(t *testing.T) {
	t.Parallel()
	h := startHub(t, guarded)
	h.apply(strings.Replace(guarded, `across = ["hub", "edge"]`, `across = ["hub", "other"]`, 1))
	grant := broker.Message{Key: storeKey("", signalGrant, resource{"/", "jobs"}), Body: props.AppendTable(nil, nil)}
	if hours := h.hoursTaken(func() bool { return h.takes(federation.SignalLane, journey{}, grant) }); hours != graceHours {
		t.Errorf("they were heard for %d hours", hours)
	}
}

func TestOnlyWhatIsTakenUnderARemovedRuleUsesGrace(t *testing.T) {
	t.Parallel()
	h := startHub(t, guarded+guardedShovel)
	h.apply(guarded)
	h.store.Update(func(tx *store.Tx) {
		message := broker.Message{Key: "up.1", Properties: []byte{0, 0}, Journey: (&journey{vhost: "/", queue: "inbox", moved: true}).append(nil)}
		found := h.probe(tx, federation.Parcel{Origin: "edge", Lane: "up", Payload: message.AppendHeader(nil)})
		if found.Refusal != "" {
			t.Error(found.Refusal)
		}
	})
	h.takes("sales", journey{}, broker.Message{Exchange: "sales", Key: "sale.edge.1"})
	h.takes("invented", journey{}, broker.Message{})
	h.store.Update(func(tx *store.Tx) {
		if used := h.gracesOf(tx, "edge"); len(used) > 0 {
			t.Errorf("%+v", used)
		}
	})
}

func TestVersionWithoutGraceEndsRemovedRulesAtOnce(t *testing.T) {
	t.Parallel()
	h := startHub(t, guarded+guardedShovel)
	if h.apply(guarded); !h.takesShovelled() {
		t.Error("a backlog is refused")
	}
	operator := must(federation.OpenOperator(filepath.Join(h.dir, "operator")))
	current, _ := h.member.Versions()
	if must(0, h.member.Apply(t.Context(), must(operator.SignWithoutGrace(h.parse(guarded), current)))); h.takesShovelled() {
		t.Error("the rule still serves")
	}
	if h.apply(guarded + "# later"); h.takesShovelled() {
		t.Error("a later version has brought it back")
	}
}
