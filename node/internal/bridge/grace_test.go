package bridge

import (
	"path/filepath"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/message"
)

func (h *hub) takesShovelled() bool {
	return h.takes("up", journey{queue: "inbox", moved: true}, message.Message{Key: "up.1"})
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
