package routing

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/topology/match"
)

// SubscriptionQueuePrefix starts the name of the queue of a shared subscription.
const SubscriptionQueuePrefix = "$share/"

const maxNameBytes = 255

// SubscriptionSpec describes a shared subscription. It is identified by its name and its filter: the exchange, topic and selector.
type SubscriptionSpec struct {
	Name     string
	Exchange string
	Topic    string          // a binding key
	Where    *match.Selector // nil: every message of the topic
	Durable  bool            // it outlasts its last member
	Options  QueueSpec       // of its queue at each site; the name and the flags do not count
}

// ID spells a subscription's name and filter as one name, which is the same at every site. It is NAME/TOPIC
// wherever that says it all and can be read in only one way. Otherwise a digest follows.
func (s *SubscriptionSpec) ID() string {
	const digestBytes = 8
	id, room := s.Name+"/"+s.Topic, maxNameBytes-len(SubscriptionQueuePrefix)
	if s.Exchange == "amq.topic" && s.Where == nil && len(id) <= room && !strings.Contains(s.Name, "/") && !strings.Contains(id, "~") {
		return id
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", s.Name, s.Exchange, s.Topic, s.Where.String()))
	return fmt.Sprintf("%s~%x", strings.ToValidUTF8(id[:min(len(id), room-1-2*digestBytes)], ""), sum[:digestBytes])
}

// Queue is a name by which members always reach this subscription, however many filters its name has.
func (s *SubscriptionSpec) Queue() string { return SubscriptionQueue(s.ID()) }

// SubscriptionQueue gives the queue name that stands for a subscription's name or ID.
func SubscriptionQueue(name string) string { return SubscriptionQueuePrefix + name }

// SubscriptionOf names the subscription that a queue's name belongs to.
func SubscriptionOf(queue string) (name string, ok bool) {
	return strings.CutPrefix(queue, SubscriptionQueuePrefix)
}

// SameTopic reports whether two subscriptions take the same messages.
func (s *SubscriptionSpec) SameTopic(other *SubscriptionSpec) bool {
	return s.Exchange == other.Exchange && s.Topic == other.Topic && s.Where.String() == other.Where.String()
}

// Table is the form in which a subscription is stored and signalled.
func (s *SubscriptionSpec) Table() props.Table {
	table := props.Table{
		{Name: "name", Value: s.Name}, {Name: "exchange", Value: s.Exchange}, {Name: "topic", Value: s.Topic}, {Name: "durable", Value: s.Durable},
	}
	if s.Where != nil {
		table = table.Set("where", s.Where.String())
	}
	for _, option := range s.Options.AllOptions() {
		if option.Value != nil {
			table = append(table, option)
		}
	}
	return table
}

// ReadSubscription reads what Table wrote.
func ReadSubscription(t props.Table) SubscriptionSpec {
	where, _ := match.ParseSelector(t.Text("where")) // with none that can be read, it takes too much rather than too little
	return SubscriptionSpec{Name: t.Text("name"), Exchange: t.Text("exchange"), Topic: t.Text("topic"), Where: where, Durable: t.Flag("durable"), Options: ReadQueueSpec(t)}
}

// QueueSpec is durable even where the subscription is not, since its members may be at a site that is still up.
func (s *SubscriptionSpec) QueueSpec() QueueSpec {
	spec := s.Options
	spec.Name, spec.Durable, spec.AutoDelete, spec.Exclusive = SubscriptionQueue(s.Name), true, false, false
	spec.SubscriptionExchange, spec.SubscriptionTopic = nil, nil
	spec.Arguments = "" // other sites learn only the options
	return spec
}

// Check refuses what cannot hold across sites.
func (s *SubscriptionSpec) Check() error {
	refuse := func(format string, args ...any) error {
		return errs.Newf(errs.PreconditionFailed, "invalid subscription '%.255s': "+format, append([]any{s.Name}, args...)...)
	}
	switch o := &s.Options; {
	case s.Name == "" || len(SubscriptionQueue(s.Name)) > maxNameBytes:
		return refuse("its name must have 1 to %d bytes", maxNameBytes-len(SubscriptionQueuePrefix))
	case len(s.Topic) > maxNameBytes:
		return refuse("its topic must have at most %d bytes", maxNameBytes)
	case o.Exclusive, o.AutoDelete && s.Durable:
		return refuse("it cannot be exclusive, nor both durable and auto-delete")
	case o.Is(Stream), o.Expires != nil, ValueOf(o.SingleActive), o.GroupBy != nil:
		return refuse("a stream, 'x-expires', 'x-single-active-consumer' and 'x-group-by' cannot hold across sites")
	case o.DeadLetterKey != nil && o.DeadLetter == nil:
		return refuse("it has a dead-letter routing key and no dead-letter exchange")
	}
	return nil
}
