package simulations

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/pipe"
	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/topology"
)

const invitedShops = `network = "retail"
site.east.address = "east:7400"
site.west.address = "west:7400"
site.shop = {}
site.kiosk = {}
link = [{ between = ["east", "west"] }, { between = [["shop", "kiosk"], ["east", "west"]] }]
queue = [{ name = "sales", at = "east", bind = [{ exchange = "amq.topic", key = "#" }] }]
federation = [{ exchange = "amq.topic", from = ["shop", "kiosk"], to = "east" }]
`

// invitedNetwork runs real nodes in virtual time. Only its two hubs have folders at first.
type invitedNetwork struct {
	*testing.T
	wan        *wan.Network
	dir        string
	topology   *topology.Topology
	east, west *invitedMachine
}

type invitedMachine struct {
	*node.Node
	network *invitedNetwork
	dir     string
	host    *wan.Host
	clients *pipe.Listener
	key     string
}

func withInvitedNetwork(t *testing.T, source string, test func(n *invitedNetwork)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n := &invitedNetwork{T: t, wan: wan.New(1), dir: t.TempDir()}
		n.wan.Add(wan.Rule{Applies: func(_, _ string) bool { return true }, Change: func(c *wan.Conditions) { c.RTT = 60 * time.Millisecond }})
		n.topology, _ = topology.Parse("test.toml", []byte(source))
		_, err := federation.Init(n.topology, n.dir, "east", "west")
		n.must(err)
		n.east, n.west = n.machine("east", "east:7400").start(), n.machine("west", "west:7400").start()
		test(n)
	})
}

func (n *invitedNetwork) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

// machine adds one that is behind NAT, unless it has an address.
func (n *invitedNetwork) machine(name, address string) *invitedMachine {
	natTimeout := 2 * time.Minute
	if address != "" {
		natTimeout = 0
	}
	m := &invitedMachine{network: n, dir: filepath.Join(n.dir, name), host: n.wan.AddHost(name, address, natTimeout)}
	n.Cleanup(m.stop)
	return m
}

func (n *invitedNetwork) cut(pairs ...string) (heal func()) {
	return n.wan.Add(wan.Cut(func(from, to string) bool {
		return slices.Contains(pairs, from+" "+to) || slices.Contains(pairs, to+" "+from)
	}))
}

func (n *invitedNetwork) operator() *federation.Operator {
	operator, err := federation.OpenOperator(filepath.Join(n.dir, "operator"))
	n.must(err)
	return operator
}

func (n *invitedNetwork) invite(name string, replace bool) *federation.Token {
	token, err := n.operator().Invite(name, time.Hour, replace)
	n.must(err)
	return token
}

// apply signs the topology again at east, after any change of keys.
func (n *invitedNetwork) apply(change func(o *federation.Operator, current []byte) error) {
	n.Helper()
	operator := n.operator()
	n.must(operator.Learn(n.east.Admissions()))
	current, _ := n.east.Versions()
	if change != nil {
		n.must(change(operator, current))
	}
	signed, err := operator.Sign(n.topology, current)
	n.must(err)
	_, err = n.east.Apply(n.Context(), signed, true)
	n.must(err)
	n.must(operator.Remember(signed))
}

func (m *invitedMachine) sockets() node.Network {
	return node.Network{
		ListenPacket: m.host.ListenPacket, ListenLink: m.host.ListenStream, DialLink: m.host.DialStream, Resolve: m.network.wan.Resolve,
		Listen: func(string) (net.Listener, error) { return m.clients, nil },
	}
}

func (m *invitedMachine) tryToJoin(token *federation.Token) error {
	joined, err := node.Join(m.network.Context(), node.JoinConfig{Token: token, Dir: m.dir, Wait: time.Minute, Network: m.sockets()})
	m.key = joined.Key
	return err
}

func (m *invitedMachine) join(token *federation.Token) *invitedMachine {
	m.network.Helper()
	m.network.must(m.tryToJoin(token))
	return m
}

func (m *invitedMachine) isRefused(token *federation.Token, why string) {
	m.network.Helper()
	if err := m.tryToJoin(token); err == nil || !strings.Contains(err.Error(), why) {
		m.network.Errorf("got %v, want a refusal with %q", err, why)
	}
}

func (m *invitedMachine) start() *invitedMachine {
	var err error
	m.clients = pipe.Listen()
	m.Node, err = node.Start(node.Config{Dir: m.dir, HTTP: "off", Network: m.sockets()})
	m.network.must(err)
	return m
}

func (m *invitedMachine) stop() {
	if m.Node != nil {
		m.network.must(m.Close())
		m.Node = nil
	}
}

func (m *invitedMachine) withChannel(use func(*amqp.Channel)) {
	connection, err := amqp.DialConfig("amqp://guest:guest@localhost", amqp.Config{Dial: func(_, _ string) (net.Conn, error) { return m.clients.Dial() }})
	m.network.must(err)
	defer connection.Close()
	channel, err := connection.Channel()
	m.network.must(err)
	use(channel)
}

func (m *invitedMachine) sell(body string) {
	m.withChannel(func(channel *amqp.Channel) {
		m.network.must(channel.Confirm(false))
		confirmation, err := channel.PublishWithDeferredConfirm("amq.topic", "sale", false, false, amqp.Publishing{Body: []byte(body)})
		if err != nil || !confirmation.Wait() {
			m.network.Fatalf("%s is not confirmed: %v", body, err)
		}
	})
}

// expectSales gives the network time to settle, and takes all that has reached east.
func (n *invitedNetwork) expectSales(want ...string) {
	n.Helper()
	time.Sleep(3 * time.Minute)
	var got []string
	n.east.withChannel(func(channel *amqp.Channel) {
		for sale, ok, _ := channel.Get("sales", true); ok; sale, ok, _ = channel.Get("sales", true) {
			got = append(got, string(sale.Body))
		}
	})
	if slices.Sort(got); !slices.Equal(got, want) {
		n.Errorf("east has %q, want %q; its problems are %v", got, want, n.east.Status().Problems)
	}
}

func (m *invitedMachine) reports(text string) bool {
	status := m.Status()
	return strings.Contains(fmt.Sprint(status.Problems, status.Links), text)
}

func TestInvitedSiteDeliversWithNoApply(t *testing.T) {
	withInvitedNetwork(t, invitedShops, func(n *invitedNetwork) {
		// Only west can admit it, and only over TCP. East then has its word alone.
		heal := n.cut("shop east")
		n.wan.Add(wan.Rule{Applies: func(from, _ string) bool { return from == "shop" }, Change: func(c *wan.Conditions) { c.BlockUDP, c.Loss = true, 0.05 }})
		token, late := n.invite("shop", false), n.invite("kiosk", false)
		shop := n.machine("shop", "").join(token).start()
		shop.sell("through west")
		n.expectSales("through west")

		heal()
		n.west.stop()
		n.east.stop()
		n.east.start()
		other := n.machine("other", "")
		other.isRefused(token, "used already")
		shop.sell("direct")
		n.expectSales("direct")

		time.Sleep(time.Hour)
		other.isRefused(late, "expired")
		n.east.stop()
		other.isRefused(n.invite("kiosk", false), "no member has answered")
	})
}

func TestInvitationUsedOnBothSidesOfAPartition(t *testing.T) {
	withInvitedNetwork(t, invitedShops, func(n *invitedNetwork) {
		heal := n.cut("east west", "one west", "two east")
		token := n.invite("shop", false)
		one, two := n.machine("one", "").join(token).start(), n.machine("two", "").join(token).start()
		one.sell("one, before")
		n.expectSales("one, before")
		heal()
		n.expectSales()
		for _, hub := range []*invitedMachine{n.east, n.west} {
			if !hub.reports("join-conflict") || !hub.reports(one.key) || !hub.reports(two.key) {
				n.Errorf("a hub reports only %v", hub.Status().Problems)
			}
		}
		one.sell("one, held")
		two.sell("two, held")
		n.apply(nil)
		n.expectSales()
		if !one.reports("join-conflict") || !two.reports("join-conflict") {
			n.Errorf("the machines report %v and %v", one.Status(), two.Status())
		}

		n.apply(func(o *federation.Operator, current []byte) error { return o.KeepKey("shop", two.key, current) })
		n.expectSales("two, held")
		if n.west.reports("join-conflict") || two.reports("join-conflict") {
			n.Error("the conflict is still reported")
		}
		// The other machine still has its backlog, and sends it under a new key.
		one.stop()
		one.join(n.invite("shop", true)).start()
		two.sell("two, shut out")
		n.expectSales("one, held")
	})
}

func TestReplacedMachineIsShutOutEverywhere(t *testing.T) {
	withInvitedNetwork(t, invitedShops, func(n *invitedNetwork) {
		old := n.machine("old", "").join(n.invite("shop", false)).start()
		for _, name := range []string{"new", "newer"} {
			old.sell("old")
			n.expectSales("old")
			n.cut(name + " east")
			moved := n.machine(name, "").join(n.invite("shop", true))
			time.Sleep(10 * time.Second)
			old.sell("too late")
			n.expectSales()
			if !old.reports("has moved to another machine") {
				n.Errorf("the old machine reports %v", old.Status())
			}
			old = moved.start()
			n.apply(nil)
		}
	})
}

func TestInvitationRevokedWhileItIsUsedElsewhere(t *testing.T) {
	withInvitedNetwork(t, invitedShops, func(n *invitedNetwork) {
		heal := n.cut("east west", "thief east")
		token := n.invite("shop", false)
		thief := n.machine("thief", "").join(token).start()
		n.apply(func(o *federation.Operator, current []byte) error { return o.RevokeInvitations("shop", current) })
		shop := n.machine("shop", "")
		shop.isRefused(token, "revoked")
		shop.join(n.invite("shop", false)).start()
		heal()
		n.expectSales()
		thief.sell("false")
		shop.sell("true")
		n.expectSales("true")
		if n.east.reports("join-conflict") {
			n.Error("a revoked invitation makes a conflict")
		}
	})
}

func TestASiteReportsHashesThatItCannotOpenUntilTheNextApply(t *testing.T) {
	const till = `user = [{ name = "till", at = "shop", write = ".*", password_hash = "$2a$10$l.8EyN1twyo8uOr15LpFMe02ibvLVvSum0esCC3ekeXDCzdqStpjy" }]`
	withInvitedNetwork(t, invitedShops+till, func(n *invitedNetwork) {
		// A revocation that was never applied gives the next token a key that no version has sealed to.
		n.invite("shop", false)
		current, _ := n.east.Versions()
		n.must(n.operator().RevokeInvitations("shop", current))
		shop := n.machine("shop", "").join(n.invite("shop", false)).start()
		if time.Sleep(time.Minute); !shop.reports("passwords-sealed") {
			n.Errorf("the shop reports %v", shop.Status().Problems)
		}
		n.apply(nil)
		if time.Sleep(time.Minute); shop.reports("passwords-sealed") {
			n.Errorf("after an apply it reports %v", shop.Status().Problems)
		}
	})
}
