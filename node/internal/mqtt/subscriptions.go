package mqtt

import (
	"slices"
	"sync"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/mqtt/wire"
	"github.com/ferrymq/ferry/topology/match"
)

type subscription struct {
	filter     string
	pattern    string
	share      string // empty unless it is shared
	options    wire.Options
	identifier int
}

// interest is how the core keeps a subscription. Its options are the byte of the protocol, with the identifier above that.
func (s *subscription) interest(exchange string) broker.Interest {
	return broker.Interest{
		Name: s.filter, Exchange: exchange, Pattern: s.pattern, Shared: s.share, Options: int64(s.identifier)<<8 | int64(s.options),
		Lossy: s.options.QoS() == 0, SkipsOwn: s.options&wire.NoLocal != 0,
	}
}

func subscriptionOf(i broker.Interest) *subscription {
	return &subscription{filter: i.Name, pattern: i.Pattern, share: i.Shared, options: wire.Options(i.Options), identifier: int(i.Options >> 8)}
}

// consumerTag is that of the subscription's deliveries.
func (s *subscription) consumerTag() string {
	if s.share == "" {
		return broker.MailboxTag
	}
	return s.filter
}

// subscriptions says on what terms a client gets each message. The reader changes it, and the writer asks.
type subscriptions struct {
	mutex    sync.Mutex
	byFilter map[string]*subscription
	unshared *match.Trie[*subscription]
	matches  []*subscription
}

// replace makes a filter stand for a subscription, or for none, and returns what it stood for.
func (t *subscriptions) replace(filter string, with *subscription) (before *subscription) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.byFilter == nil {
		t.byFilter, t.unshared = map[string]*subscription{}, match.NewTrie[*subscription]()
	}
	if before = t.byFilter[filter]; before != nil {
		delete(t.byFilter, filter)
		t.unshared.Remove(before.pattern, before)
	}
	if with != nil {
		if t.byFilter[filter] = with; with.share == "" {
			t.unshared.Add(with.pattern, with)
		}
	}
	return before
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
	key, own := event.Message.Key, event.ConsumerTag == broker.MailboxTag
	t.matches = t.matches[:0]
	if own && t.unshared != nil {
		t.matches = t.unshared.Match(key, t.matches)
	} else if shared := t.byFilter[event.ConsumerTag]; shared != nil && !own {
		t.matches = append(t.matches, shared)
	}
	replay := own && content.replay != ""
	for _, s := range t.matches {
		g.matched = true
		if hides(s.pattern, key) || replay && s.filter != content.replay || content.own && s.options&wire.NoLocal != 0 {
			continue
		}
		g.wanted, g.qos = true, max(g.qos, s.options.QoS())
		g.keepsRetain = g.keepsRetain || replay || s.options&wire.RetainAsPublished != 0
		if s.identifier != 0 {
			g.identifiers = append(g.identifiers, s.identifier)
		}
	}
	slices.Sort(g.identifiers)
	return g
}
