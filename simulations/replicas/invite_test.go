package replicas

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/pipe"
	"github.com/ferrymq/ferry/topology"
)

func (f *fleet) operator() *federation.Operator {
	operator, err := federation.OpenOperator(filepath.Join(f.dir, "operator"))
	must(f.t, err)
	return operator
}

// applyWithoutInit gives a new replica no key.
func (f *fleet) applyWithoutInit(source string) {
	f.t.Helper()
	parsed, _ := topology.Parse("test.toml", []byte(source))
	operator, leader := f.operator(), f.leader()
	must(f.t, operator.Learn(leader.Admissions()))
	current, _ := leader.Versions()
	signed, err := operator.Sign(parsed, current)
	must(f.t, err)
	_, err = leader.Apply(f.t.Context(), signed, false)
	must(f.t, err)
	must(f.t, operator.Remember(signed))
}

func (m *machine) joinAs(replica string, replace bool) *machine {
	f := m.fleet
	f.t.Helper()
	token, err := f.operator().Invite("hq."+replica, time.Hour, replace)
	must(f.t, err)
	m.listeners = map[string]*pipe.Listener{}
	_, err = node.Join(f.t.Context(), node.JoinConfig{Token: token, Dir: m.config.Dir, Wait: time.Minute, Network: m.config.Network})
	must(f.t, err)
	return m
}

func TestReplicasJoinAndMoveByInvitation(t *testing.T) {
	withFleet(t, hq("a")+rules, func(f *fleet) {
		f.start()
		f.whole()[0].publish("", "orders", "single")
		f.applyWithoutInit(hq("a", "b", "c") + rules)
		for _, name := range []string{"b", "c"} {
			f.add("hq."+name, topology.Site{Name: "hq", Address: name + ".invalid:7400"}).joinAs(name, false).start()
		}
		f.whole("a", "b", "c")[1].publish("", "orders", "three")

		// An invited replica leads, though no version lists it.
		first := f.machines["hq"]
		first.kill()
		leader := f.leader()
		f.machines["shop"].publish("up", "", "sale")
		leader.expect("sales", "sale")
		first.start()
		f.whole("a", "b", "c")

		// The leader is replaced while it runs. It must give way before the new machine has even started.
		old := f.leader()
		name := old.Status().Replica
		moved := f.add("moved", topology.Site{Name: "hq"}).joinAs(name, true)
		f.leader(old).publish("down", "", "price")
		f.machines["shop"].expect("prices", "price")
		old.kill()
		moved.config.Network = old.config.Network // it takes over the address
		moved.config.Network.Listen, moved.host = moved.listen, old.host
		moved.start()
		f.whole("a", "b", "c")
		f.applyWithoutInit(hq("a", "b", "c") + rules)
		f.whole("a", "b", "c")[2].expect("orders", "single", "three")
	})
}
