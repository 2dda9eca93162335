package oracle

import (
	"testing"

	"github.com/ferrymq/ferry/topology"
)

func TestOriginItselfSendsOneCopyToEachSite(t *testing.T) {
	// At b, x feeds z, which is federated on to c.
	parsed, problems := topology.Parse("test", []byte(base+`
		queue = [{ name = "q", at = "c", bind = [{ exchange = "z" }] }]
		federation = [{ name = "first", exchange = "x", from = "a", to = "b" }, { exchange = "z", from = "b", to = "c" }]`))
	if parsed == nil {
		t.Fatal(problems)
	}
	o, err := New(parsed)
	if err != nil {
		t.Fatal(err)
	}
	o.bindings[Place{"b", "/", "x"}] = []binding{{target: "z", toExchange: true}}
	expectation, err := o.Expect(Publish{Site: "a", Vhost: "/", Exchange: "x"})
	if err != nil {
		t.Fatal(err)
	}
	if stops := expectation.Outcomes[0][0][0].Stops; len(stops) != 2 || stops[0] != (Stop{Site: "a", Lane: "first", To: "c"}) {
		t.Errorf("got %+v", stops)
	}
}
