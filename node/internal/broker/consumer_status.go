package broker

import "github.com/ferrymq/ferry/store"

// ConsumerStatus is a consumer at one moment.
type ConsumerStatus struct {
	Client            *Client
	Spec              ConsumerSpec
	Prefetch, Holding int
}

// ConsumersOf lists the first few consumers of a queue, and counts them all.
func (b *Broker) ConsumersOf(vhost, name string, limit int) (some []ConsumerStatus, total int) {
	b.store.Update(func(*store.Tx) {
		host := b.vhosts[vhost]
		if host == nil || host.queues[name] == nil {
			return
		}
		all := host.queues[name].Consumers()
		total = len(all)
		for _, c := range all[:min(total, limit)] {
			some = append(some, ConsumerStatus{consumerOf(c).channel.client, consumerOf(c).spec, c.Prefetch, c.Holding()})
		}
	})
	return some, total
}
