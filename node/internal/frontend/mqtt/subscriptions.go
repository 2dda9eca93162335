package mqtt

import (
	"slices"
	"sync"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/topology/match"
)

// fewSubscriptions are tried in turn, which spares most connections the memory of an index.
const fewSubscriptions = 4

type subscription struct {
	filter     string
	pattern    string
	share      string // empty unless it is shared
	options    wire.Options
	identifier int
}

// stored is how the broker keeps a subscription. Its options are the byte of the protocol, with the identifier above that.
func (s *subscription) stored(exchange string) session.Subscription {
	return session.Subscription{
		Name: s.filter, Exchange: exchange, Pattern: s.pattern, Shared: s.share, Options: int64(s.identifier)<<8 | int64(s.options),
		Lossy: s.options.QoS() == 0, SkipsOwn: s.options&wire.NoLocal != 0,
	}
}

func subscriptionOf(i session.Subscription) *subscription {
	return &subscription{filter: i.Name, pattern: i.Pattern, share: i.Shared, options: wire.Options(i.Options), identifier: int(i.Options >> 8)}
}

// consumerTag is that of the subscription's deliveries.
func (s *subscription) consumerTag() string {
	if s.share == "" {
		return broker.SessionTag
	}
	return s.filter
}

// subscriptions says with which QoS and options a client gets each message. The reader changes it, and the writer reads it.
type subscriptions struct {
	mutex    sync.Mutex
	byFilter map[string]*subscription
	unshared *match.Trie[*subscription] // nil while there are few
	matches  []*subscription
}

// replace makes a filter stand for a subscription, or for none, and returns what it stood for.
func (t *subscriptions) replace(filter string, with *subscription) (before *subscription) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.byFilter == nil {
		t.byFilter = map[string]*subscription{}
	}
	if t.unshared == nil && len(t.byFilter) == fewSubscriptions {
		t.unshared = match.NewTrie[*subscription]()
		for _, each := range t.byFilter {
			t.index(each)
		}
	}
	before = t.byFilter[filter]
	if delete(t.byFilter, filter); before != nil && t.unshared != nil {
		t.unshared.Remove(before.pattern, before)
	}
	if with != nil {
		t.byFilter[filter] = with
		t.index(with)
	}
	return before
}

func (t *subscriptions) index(s *subscription) {
	if t.unshared != nil && s.share == "" {
		t.unshared.Add(s.pattern, s)
	}
}

// find lists those for which a delivery may have come.
func (t *subscriptions) find(consumerTag, key string) []*subscription {
	t.matches = t.matches[:0]
	if consumerTag == broker.SessionTag && t.unshared != nil {
		t.matches = t.unshared.Match(key, t.matches)
	} else if consumerTag == broker.SessionTag {
		for _, each := range t.byFilter {
			if each.share == "" && match.Topic(each.pattern, key) {
				t.matches = append(t.matches, each)
			}
		}
	} else if shared := t.byFilter[consumerTag]; shared != nil {
		t.matches = append(t.matches, shared)
	}
	return t.matches
}

// grant is what the subscriptions that take a message ask for, together.
type grant struct {
	matched     bool // some subscription's pattern does, though it may not take the message
	wanted      bool
	qos         byte
	keepsRetain bool
	identifiers []int
}

func (t *subscriptions) grant(event *broker.Event, content *content) (g grant) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	key, replay := event.Message.Key, content.replay != "" && event.ConsumerTag == broker.SessionTag
	for _, s := range t.find(event.ConsumerTag, key) {
		g.matched = true
		// A shared subscription has given the message to this member alone, so nobody would get it if it were hidden.
		if s.share == "" && hides(s.pattern, key) || replay && s.filter != content.replay || content.own && s.options&wire.NoLocal != 0 {
			continue
		}
		if content.refresh && s.share == "" && s.options.RetainHandling() == wire.RetainedNever {
			continue
		}
		g.wanted, g.qos = true, max(g.qos, s.options.QoS())
		g.keepsRetain = g.keepsRetain || replay || content.refresh || s.options&wire.RetainAsPublished != 0
		if s.identifier != 0 {
			g.identifiers = append(g.identifiers, s.identifier)
		}
	}
	slices.Sort(g.identifiers)
	return g
}
