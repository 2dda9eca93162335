package forward

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/forward/subscription"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
	"github.com/ferrymq/ferry/topology"
)

// The one site with an address is the one that runs, so nothing is dialled.
const guarded = `network = "test"
site = { hub = { address = "127.0.0.1:7400" }, edge = {}, other = {} }
exchange = [{ name = "sales", type = "topic" }, { name = "prices", type = "topic" }, { name = "sales", type = "topic", vhost = "bank", at = "hub" }]
queue = [
	{ name = "ledger", at = "hub", bind = [{ exchange = "sales", key = "#" }] },
	{ name = "payroll", at = "hub", bind = [{ exchange = "prices", key = "#" }] },
	{ name = "inbox", at = "hub" }, { name = "answers", at = "hub" }, { name = "jobs" }, { name = "private", at = ["hub", "other"] },
]
federation = [
	{ name = "sales", exchange = "sales", from = ["edge", "other"], to = "hub", keys = ["sale.{site}.#"], where = "priority < 5" },
	{ name = "prices", exchange = "prices", from = "hub", to = "other" },
	{ name = "jobs", queue = "jobs", across = ["hub", "edge"] },
	{ name = "private", queue = "private", across = ["hub", "other"] },
]
`

const guardedShovel = `shovel = [{ name = "up", from = { site = "edge", exchange = "amq.topic", key = "up.*" }, to = { site = "hub", queue = "inbox" } }]`

// hub is a running site, to which a test hands whatever a misbehaving one could put on a lane.
type hub struct {
	*Forwarder
	core   *broker.Broker
	t      testing.TB
	dir    string
	member *federation.Member
	taken  *header.Arrival // the last that takes gave it
}

func (h *hub) parse(source string) *topology.Topology {
	network, problems := topology.Parse("test", []byte(source))
	if network == nil {
		h.t.Fatal(problems)
	}
	return network
}

func startHub(t testing.TB, source string) *hub {
	h := &hub{t: t, dir: t.TempDir()}
	must(federation.Init(h.parse(source), h.dir))
	return h.run("hub", must(net.ListenPacket("udp", "127.0.0.1:0")), nil)
}

// run starts a site. If it dials at all, that goes to the given address.
func (h *hub) run(site string, socket net.PacketConn, dials net.Addr) *hub {
	t, logger := h.t, slog.New(slog.DiscardHandler)
	log := must(store.Open(filepath.Join(h.dir, site, "data"), store.Options{}))
	core := must(broker.New(log, logger))
	h.core, h.Forwarder = core, New(log, core.Vhosts, core.Binders, logger)
	h.member = must(federation.Join(federation.Config{
		Dir: filepath.Join(h.dir, site), Store: log, Receiver: h.Forwarder, Prepare: h.Prepare, OnTopology: h.Adopt, OnChange: h.LanesChanged, OnLink: h.Linked,
		Listen:  func(topology.Site) (net.PacketConn, error) { return socket, nil },
		Resolve: func(context.Context, string) ([]net.Addr, error) { return []net.Addr{dials}, nil },
	}))
	t.Cleanup(func() {
		_ = h.member.Close()
		h.Close()
		core.Close()
		_ = log.Close()
	})
	return h
}

// takes reports whether the hub accepts a message from the edge. One that it refuses must enter no queue.
func (h *hub) takes(lane string, hdr header.Header, msg message.Message) (taken bool) {
	if hdr.Vhost == "" {
		hdr.Vhost = broker.DefaultVhost
	}
	if msg.RoutingHeader = hdr.Append(nil); msg.Properties == nil {
		msg.Properties = []byte{0x08, 0, 1} // a priority
	}
	count := func() (refused int64, queued int) {
		h.here.Store.Update(func(tx *store.Tx) {
			for _, r := range h.Refused(tx) {
				refused += r.Messages + r.Signals
			}
		})
		for _, q := range h.here.Vhosts.Inventory.QueueStatuses() {
			queued += q.Ready
		}
		return refused, queued
	}
	batch := []federation.Delivery{{Origin: "edge", Lane: lane, Payload: append(msg.AppendHeader(nil), msg.Body...)}}
	defer prepare(h.Forwarder, batch)()
	if h.taken, _ = batch[0].Prepared.(*header.Arrival); h.taken == nil {
		h.taken = &h.arrival
	}
	refused, queued := count()
	h.here.Store.Update(func(tx *store.Tx) { h.Deliver(tx, batch[0]) })
	refusedNow, queuedNow := count()
	if taken = refusedNow == refused; !taken && queuedNow != queued {
		h.t.Errorf("a refused message on lane %q was queued", lane)
	}
	return taken
}

func TestSiteSendsOnlyWhatTheTopologyLetsIt(t *testing.T) {
	t.Parallel()
	h := startHub(t, guarded+guardedShovel)
	sale, up := message.Message{Exchange: "sales", Key: "sale.edge.1"}, message.Message{Key: "up.1"}
	urgent := sale
	urgent.Properties = []byte{0x08, 0, 9}
	work := func(queue string) header.Header { return header.Header{Queue: queue, Moved: true} }
	kept := func(exchange, key string) message.Message {
		return message.Message{Exchange: exchange, Key: string(message.AppendNames(nil, "/", exchange, key)), Body: []byte("x")}
	}
	revised := func(site string) header.Header {
		return header.Header{Revision: retained.Revision{Number: 1, Site: site}}
	}
	for name, c := range map[string]struct {
		allowed       bool
		lane          string
		routingHeader header.Header
		message       message.Message
	}{
		"a sale":                        {true, "sales", header.Header{}, sale},
		"a sale with entries":           {true, "sales", header.Header{Entries: []header.Stop{{Site: "edge", Name: "x"}, {Site: "hub", Name: "sales"}}}, sale},
		"a sale with a home":            {true, "sales", header.Header{Homes: []header.Stop{{Site: "hub", Name: "jobs"}}}, sale},
		"a shovel's message":            {true, "up", work("inbox"), up},
		"shared work":                   {true, "jobs", work("jobs"), up},
		"a reply to a client's queue":   {true, header.ReplyLane, work("amq.gen-1"), up},
		"a retained sale":               {true, federation.RetainedLane, revised("edge"), kept("sales", "sale.edge.1")},
		"an invented lane":              {false, "invented", header.Header{}, sale},
		"another rule's lane":           {false, "up", header.Header{}, sale},
		"another vhost":                 {false, "sales", header.Header{Vhost: "bank"}, sale},
		"another exchange":              {false, "sales", header.Header{}, message.Message{Exchange: "prices", Key: sale.Key}},
		"the default exchange":          {false, "sales", header.Header{}, message.Message{Key: "payroll"}},
		"another site's key":            {false, "sales", header.Header{}, message.Message{Exchange: "sales", Key: "sale.other.1"}},
		"against the selector":          {false, "sales", header.Header{}, urgent},
		"a note that names a queue":     {false, "sales", header.Header{Queue: "payroll"}, sale},
		"a note that names an exchange": {false, "sales", header.Header{Entries: []header.Stop{{Site: "hub", Name: "sales"}, {Site: "hub", Name: "prices"}}}, sale},
		"a note that names a home":      {false, "sales", header.Header{Homes: []header.Stop{{Site: "hub", Name: "payroll"}}}, sale},
		"a shovel to another queue":     {false, "up", work("payroll"), up},
		"a shovel to an exchange":       {false, "up", work(""), sale},
		"a key that a shovel leaves":    {false, "up", work("inbox"), sale},
		"work for others' queue":        {false, "private", work("private"), up},
		"a reply that nobody asked for": {false, header.ReplyLane, work("payroll"), up},
		"a reply to an exchange":        {false, header.ReplyLane, work(""), sale},
		"a reply in another vhost":      {false, header.LaneIn(header.ReplyLane, "bank"), header.Header{Vhost: "bank", Queue: "q", Moved: true}, up},
		"a subscription that is none":   {false, header.SubscriptionLane, work("payroll"), up},
		"a retained price":              {false, federation.RetainedLane, revised("edge"), kept("prices", "p")},
		"a price said to be the hub's":  {false, federation.RetainedLane, revised("hub"), kept("prices", "p")},
	} {
		if taken := h.takes(c.lane, c.routingHeader, c.message); taken != c.allowed {
			t.Errorf("%s: taken is %v", name, taken)
		}
	}

	h.here.Store.Update(func(tx *store.Tx) {
		h.here.NoteRequest(tx, &message.Message{Properties: (&props.Properties{ReplyTo: "answers"}).Append(nil)})
	})
	if !h.takes(header.ReplyLane, work("answers"), up) {
		t.Error("a reply to a queue that a request named is refused")
	}
}

func TestSiteNamesNoImpossibleOrigin(t *testing.T) {
	t.Parallel()
	h := startHub(t, strings.Replace(guarded, `across = ["hub", "edge"]`, `across = ["hub", "other"]`, 1))
	h.takes("sales", header.Header{}, message.Message{Exchange: "sales", Key: "sale.edge.1", Path: message.AppendNames(nil, "other")})
	h.here.Store.Update(func(*store.Tx) {
		if path := message.Names(h.taken.Path); !slices.Equal(path, []string{"edge", "hub"}) {
			t.Errorf("the path is %v", path)
		}
	})
}

func TestBacklogOfARuleThatThisSiteNeverSawIsTaken(t *testing.T) {
	t.Parallel()
	h := startHub(t, guarded)
	sent := func() bool {
		return h.takes("up", header.Header{Queue: "inbox", Moved: true}, message.Message{Key: "up.1"})
	}
	if sent() {
		t.Error("it is taken before there is a rule")
	}
	operator := must(federation.OpenOperator(filepath.Join(h.dir, "operator")))
	signed, _ := h.member.Versions()
	for _, source := range []string{guarded + guardedShovel, guarded, guarded + "# later"} {
		signed = must(operator.Sign(h.parse(source), signed))
	}
	if must(0, h.member.Apply(t.Context(), signed)); !sent() {
		t.Error("it is refused after the rule has come and gone")
	}
}

func TestSiteSignalsOnlyOfItsOwnBusiness(t *testing.T) {
	t.Parallel()
	h := startHub(t, guarded)
	hears := func(kind, name string, content props.Table) bool {
		return h.takes(federation.SignalLane, header.Header{}, message.Message{Key: signal.Key("", kind, graph.Resource{Vhost: "/", Name: name}), Body: props.AppendTable(nil, content)})
	}
	grant := props.Table{{Name: "count", Value: int64(5)}}
	recordTo := func(exchange string) props.Table {
		spec := routing.SubscriptionSpec{Name: "s", Exchange: exchange, Topic: "#", Durable: true}
		return recordOf(spec, "edge")
	}
	if !hears(signal.KindGrant, "jobs", grant) || !hears(signal.KindBindings, "sales", nil) || !hears(signal.KindSubscription, "$share/1", recordTo("sales")) {
		t.Error("an honest signal is refused")
	}
	if hears(signal.KindGrant, "private", grant) || hears(signal.KindBindings, "invented", nil) || hears(signal.KindSubscription, "$share/2", recordTo("prices")) {
		t.Error("a signal about others' business is heard")
	}
	heard := 0
	for i := range subscription.MaxUnknown + 10 {
		if hears(signal.KindGrant, fmt.Sprint("$share/invented", i), grant) {
			heard++
		}
	}
	if heard != subscription.MaxUnknown {
		t.Errorf("%d grants for invented subscriptions are stored", heard)
	}
}

func (h *hub) takesShovelled() bool {
	return h.takes("up", header.Header{Queue: "inbox", Moved: true}, message.Message{Key: "up.1"})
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

// recordOf is a subscription record as the site that made it signals it.
func recordOf(spec routing.SubscriptionSpec, site string) props.Table {
	return props.Table{{Name: "spec", Value: spec.Table()}, {Name: "made", Value: int64(1)}, {Name: "site", Value: site}}
}

func TestOnlyARelayParksACopyInAnothersName(t *testing.T) {
	t.Parallel()
	h := startHub(t, strings.Replace(guarded, "other = {}", "other = { relay = true }", 1))
	msg := message.Message{Exchange: "sales", Key: "sale.1", Properties: []byte{0, 0}}
	msg.RoutingHeader = (&header.Header{Vhost: broker.DefaultVhost}).Append(nil)
	payload := append(varint.AppendStrings([]byte{0}, "gone", "sales"), msg.AppendHeader(nil)...)
	for i, c := range []struct{ sender, want string }{{"edge", "edge"}, {"other", "gone"}} {
		h.here.Store.Update(func(tx *store.Tx) {
			h.Deliver(tx, federation.Delivery{Origin: c.sender, Lane: federation.UnverifiedLane, Payload: payload})
			if parked, _ := h.here.Parked.Get(tx, uint64(i+1)); parked.Origin != c.want {
				t.Errorf("what %s sent is parked as %+v", c.sender, parked.Label)
			}
		})
	}
}
