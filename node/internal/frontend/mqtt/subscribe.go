package mqtt

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/topology/match"
)

// sharedPrefetch keeps one member of a shared subscription from holding what others could work on.
const sharedPrefetch = 64

func (r *reader) changeSubscriptions(packet wire.Packet) error {
	var request wire.Subscribe
	if err := request.Decode(packet, r.version); err != nil {
		return err
	}
	reasons := make([]wire.Reason, len(request.Filters))
	var replays []*subscription
	var problem string
	for i, filter := range request.Filters {
		if packet.Type == wire.TypeUnsubscribe {
			reasons[i] = r.unsubscribe(filter.Text)
			continue
		}
		added, replay, err := r.subscribe(filter, request.Identifier)
		if err == nil {
			if reasons[i] = wire.Reason(added.options.QoS()); replay {
				replays = append(replays, added)
			}
			continue
		}
		refusal := refusalFor(err)
		if refusal == nil || refusal.Reason == wire.ProtocolError || refusal.Reason == wire.ServerUnavailable {
			return err
		}
		reasons[i], problem = refusal.Reason, r.problem(refusal)
		r.server.Logger.Warn("refused an MQTT subscription", "client", r.clientID, "filter", fmt.Sprintf("%.256s", filter.Text), "refusal", codeOf(refusal), "reason", refusal.Text)
	}
	if err := r.session.Sync(r.ctx); err != nil {
		return err
	}
	answer := wire.AppendSuback(nil, r.version, packet.Type+1, request.ID, reasons, problem)
	if len(answer) > r.maxPacketBytes {
		answer = wire.AppendSuback(nil, r.version, packet.Type+1, request.ID, reasons, "")
	}
	err := r.answer(answer)
	for i := 0; i < len(replays) && err == nil; i++ {
		err = r.replayRetained(replays[i])
	}
	return err
}

func (r *reader) subscribe(filter wire.Filter, identifier int) (added *subscription, replay bool, err error) {
	added = &subscription{filter: filter.Text, options: filter.Options, identifier: identifier}
	switch added.pattern, added.share, err = parseFilter(filter.Text); {
	case err != nil:
		return nil, false, err
	case added.share != "" && added.options&wire.NoLocal != 0:
		return nil, false, wire.Errorf(wire.ProtocolError, "a shared subscription cannot have No Local")
	case added.share != "":
		// What a member has not acknowledged goes to another when it leaves, which QoS 2 forbids.
		added.options = added.options.WithQoS(min(added.options.QoS(), 1))
	case r.bridge:
		added.options |= wire.NoLocal | wire.RetainAsPublished
	}
	isNew, err := r.install(added)
	handling := added.options.RetainHandling()
	return added, added.share == "" && (handling == wire.RetainedAlways || handling == wire.RetainedIfNew && isNew), err
}

// install tells the writer of a subscription, and then the broker, which may deliver at once.
func (r *reader) install(s *subscription) (isNew bool, err error) {
	exchange := r.server.options.Exchange
	if slices.Contains(r.server.options.RefusedFilters, s.filter) {
		return false, wire.Errorf(wire.Unspecified, "this site refuses the topic filter '%s'", s.filter)
	}
	before := r.subscriptions.replace(s.filter, s)
	if isNew, err = r.session.Subscribe(s.stored(exchange)); err == nil && s.share != "" && before == nil {
		if err = r.join(s); err != nil && isNew {
			r.session.Unsubscribe(s.filter)
		}
	}
	if err != nil {
		r.subscriptions.replace(s.filter, before)
	}
	return isNew, err
}

func (r *reader) sharedSpec(s *subscription) routing.SubscriptionSpec {
	return routing.SubscriptionSpec{Name: s.share, Exchange: r.server.options.Exchange, Topic: s.pattern, Durable: r.lasting}
}

func (r *reader) join(s *subscription) error {
	spec := r.sharedSpec(s)
	if _, err := r.client.Subscribe(spec); err != nil {
		return err
	}
	r.session.Channel.SetPrefetch(sharedPrefetch, false)
	member := broker.ConsumerSpec{Queue: spec.Queue(), Tag: s.consumerTag()}
	if r.maxPacketBytes < maxPacketBytes {
		member.MaxBytes = r.maxPacketBytes
	}
	return r.session.Channel.Consume(member)
}

// resumeSubscriptions checks each as if it were new, since permissions and settings may have changed.
// Being over a limit is temporary, so that refuses the connection and leaves the session unchanged.
func (r *reader) resumeSubscriptions() error {
	r.lostSubscription = r.session.Narrowed
	for _, stored := range r.session.Subscriptions {
		_, err := r.install(subscriptionOf(stored))
		if err == nil {
			continue
		}
		if refusal := refusalFor(err); refusal == nil || refusal.Reason == wire.ServerUnavailable || refusal.Reason == wire.QuotaExceeded {
			return err
		}
		r.session.Unsubscribe(stored.Name)
		r.lostSubscription = true
		r.server.Logger.Warn("an MQTT session has lost a subscription", "client", r.clientID, "filter", stored.Name, "error", err)
	}
	return nil
}

func (r *reader) unsubscribe(filter string) wire.Reason {
	if !r.session.Unsubscribe(filter) {
		return wire.NoSubscriptionExisted
	}
	gone := r.subscriptions.replace(filter, nil)
	if gone.share != "" {
		r.session.Channel.Cancel(gone.consumerTag())
		if spec := r.sharedSpec(gone); r.lasting && !r.session.Awaited(spec.ID()) {
			_ = r.client.Unsubscribe(spec.ID()) // refused while it has other members, as intended
		}
	}
	return wire.Success
}

func (r *reader) replayRetained(s *subscription) error {
	options := &r.server.options
	if key := keyOf(sitesTopic); options.Sites != nil && match.Topic(s.pattern, key) && !hides(s.pattern, key) {
		sites := wire.Publish{Topic: sitesTopic, Retain: true, Payload: options.Sites()}
		if s.identifier != 0 {
			sites.Properties.SubscriptionIDs = []int{s.identifier}
		}
		if header, fits := sites.AppendHeader(nil, r.version, r.maxPacketBytes); fits {
			if err := r.answer(append(header, sites.Payload...)); err != nil {
				return err
			}
		}
	}
	mark := props.AppendFields(nil, props.Table{{Name: headerReplay, Value: s.filter}})
	return r.retained.Queue(r.ctx, r.client, options.Exchange, s.pattern, r.session.Queue(), func(message *message.Message) bool {
		message.Properties, message.Retain = props.AppendWithHeaders(nil, message.Properties, mark), true
		return !hides(s.pattern, message.Key)
	})
}
