package forward

import (
	"maps"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// prepare does for some deliveries what a link does before it takes the lock.
func prepare(f *Forwarder, batch []federation.Delivery) (done func()) {
	return f.Prepare(func(yield func(federation.Delivery, *any) bool) {
		for i := range batch {
			if batch[i].Prepared = nil; !yield(batch[i], &batch[i].Prepared) {
				return
			}
		}
	})
}

const withAlternate = `network = "test"
site = { hub = { address = "127.0.0.1:7400" }, edge = {} }
exchange = [{ name = "x", type = "topic", alternate = "amq.fanout" }]
queue = [
	{ name = "a", at = "hub", bind = [{ exchange = "x", key = "a" }] },
	{ name = "b", at = "hub", bind = [{ exchange = "x", key = "b" }] },
	{ name = "rest", at = "hub", bind = [{ exchange = "amq.fanout" }] },
]
federation = [{ name = "up", exchange = "x", from = "edge", to = "hub" }]
`

func TestPreparedArrivalsGoWhereTheyWouldUnderTheLock(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		meanwhile func(h *hub)
		times     int
		want      map[string]int
	}{
		"nothing changes":    {func(*hub) {}, 1, map[string]int{"a": 2, "b": 1, "rest": 1}},
		"each is used twice": {func(*hub) {}, 2, map[string]int{"a": 4, "b": 2, "rest": 2}},
		"a binding is added": {func(h *hub) {
			if err := must(h.core.Connect(broker.DefaultVhost)).Bind(routing.BindingSpec{Source: "x", Target: "b", Key: "a"}); err != nil {
				t.Error(err)
			}
		}, 1, map[string]int{"a": 2, "b": 3, "rest": 1}},
		"the rule is gone": {func(h *hub) {
			other := h.parse(strings.Replace(withAlternate, `name = "up"`, `name = "other"`, 1))
			h.here.Store.Update(func(tx *store.Tx) { h.Adopt(tx, h.here.Lanes, other, other.SiteConfig("hub")) })
		}, 1, map[string]int{"a": 0, "b": 0, "rest": 0}},
	} {
		t.Run(name, func(t *testing.T) {
			h := startHub(t, withAlternate)
			var batch []federation.Delivery
			for _, key := range []string{"a", "b", "unbound", "a"} {
				msg := message.Message{Exchange: "x", Key: key, Properties: []byte{0, 0}}
				batch = append(batch, federation.Delivery{Origin: "edge", Lane: "up", Payload: msg.AppendHeader(nil)})
			}
			var done func()
			h.here.Store.Update(func(*store.Tx) { done = prepare(h.Forwarder, batch) }) // it would never return if it took the lock
			defer done()
			if a, ok := batch[1].Prepared.(*header.Arrival); !ok || len(a.Plan.Queues) != 1 || a.Plan.Queues[0].Name() != "b" {
				t.Fatal("the second arrival was not routed ahead")
			}
			c.meanwhile(h)
			got := map[string]int{}
			h.here.Store.Update(func(tx *store.Tx) {
				for range c.times {
					for _, each := range batch {
						h.Deliver(tx, each)
					}
				}
				for name := range c.want {
					got[name] = h.here.Vhosts.Watch(tx, broker.DefaultVhost, name).Ready()
				}
			})
			if !maps.Equal(got, c.want) {
				t.Errorf("the queues hold %v, want %v", got, c.want)
			}
		})
	}
}
