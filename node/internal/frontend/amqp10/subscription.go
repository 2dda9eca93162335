package amqp10

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/mapping"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/topology/match"
)

// The JMS mapping names a subscription by its link. A bar and anything after it only tell one connection's members apart.
// A subscription belongs to the client's container, unless it is shared and global.
const (
	sharedSubscriptions = "SHARED-SUBS"
	capabilityShared    = "shared"
	capabilityGlobal    = "global"

	durablePrefix = "amqp-subscription-"
	maxNameBytes  = 248 // leaves room for "$share/"
)

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// fit shortens a name that is too long for a queue, and keeps its start for permissions to match.
func fit(name string) string {
	if len(name) <= maxNameBytes {
		return name
	}
	return strings.ToValidUTF8(name[:200], "") + "-" + digest(name)
}

func (c *connection) durableQueue(linkName string) string {
	return fit(durablePrefix + strings.ReplaceAll(c.peer.ContainerID, "|", "||") + "|" + linkName)
}

func (c *connection) sharedName(linkName string, durable, global bool) string {
	name, _, _ := strings.Cut(linkName, "|")
	if !durable {
		name += "|volatile" // JMS keeps the two kinds apart
	}
	if !global {
		name += "|client=" + c.peer.ContainerID
	}
	return fit(name)
}

// subscribe finds or makes the queue of a link whose source is a topic. As JMS says,
// asking for another topic or selector replaces a subscription that nobody is using.
func (c *connection) subscribe(l *outbound, linkName string, source *wire.Terminus, from mapping.Address, where *match.Selector) (queue string, exclusive bool, err error) {
	// First, so that a mistake leaves no queue behind and replaces none.
	if err := c.client.CheckSource(from.Exchange, from.Key); err != nil {
		return "", false, err
	}
	durable := source.Durable != 0
	if source.Capabilities.Has(capabilityShared) {
		name := c.sharedName(linkName, durable, source.Capabilities.Has(capabilityGlobal))
		queue, err = c.join(routing.SubscriptionSpec{Name: name, Exchange: from.Exchange, Topic: from.Key, Where: where, Durable: durable})
		return queue, false, err
	}
	binding := routing.BindingSpec{Source: from.Exchange, Key: from.Key, Where: where}
	if durable {
		binding.Target = c.durableQueue(linkName)
		err = c.declareDurable(binding)
	} else {
		binding.Target, err = c.temporaryQueue(&l.link)
	}
	if err == nil {
		err = c.client.Bind(binding)
	}
	if err == nil && durable {
		l.unsubscribe = c.deletion(binding.Target)
	}
	return binding.Target, true, err
}

func (c *connection) deletion(queue string) func() error {
	return func() error {
		_, err := c.client.DeleteQueue(queue, true, false)
		return err
	}
}

func inUse(queue string) error {
	return wire.Errorf(wire.ResourceLocked, "the subscription in queue '%s' is in use", queue)
}

func (c *connection) declareDurable(wanted routing.BindingSpec) error {
	switch bindings, consumers, err := c.client.BindingsOf(wanted.Target); {
	case isMissing(err):
	case err != nil:
		return err
	case consumers > 0:
		return inUse(wanted.Target)
	case len(bindings) == 0 || slices.ContainsFunc(bindings, func(b routing.BindingSpec) bool { return b.Identity() == wanted.Identity() }):
		return nil
	default:
		if err := c.deletion(wanted.Target)(); err != nil {
			return err
		}
	}
	_, err := c.client.DeclareQueue(routing.QueueSpec{Name: wanted.Target, Durable: true}, false)
	return err
}

func (c *connection) join(wanted routing.SubscriptionSpec) (queue string, err error) {
	queue = routing.SubscriptionQueue(wanted.Name)
	bindings, consumers, _ := c.client.BindingsOf(queue) // Subscribe meets any error again, except that the name has several filters
	if len(bindings) == 1 {
		have := routing.SubscriptionSpec{Exchange: bindings[0].Source, Topic: bindings[0].Key, Where: bindings[0].Where}
		switch {
		case have.SameTopic(&wanted):
		case consumers > 0:
			return "", inUse(queue)
		default:
			if err := c.client.Unsubscribe(wanted.Name); err != nil {
				return "", err
			}
		}
	}
	_, err = c.client.Subscribe(wanted)
	return wanted.Queue(), err
}

// findSubscription answers a link with no source, by which a JMS client finds a durable subscription and then closes it to unsubscribe.
// Closing any other link leaves a shared one as it is, since some clients close every link, and it has messages at other sites.
func (c *connection) findSubscription(l *outbound, asked *wire.Attach) (source wire.Terminus, queue string, err error) {
	global := asked.Desired.Has(capabilityGlobal) || strings.HasSuffix(asked.Name, "|global")
	capabilities := []string{"topic"}
	queue = c.durableQueue(asked.Name)
	bindings, consumers, err := c.client.BindingsOf(queue)
	if err != nil || global {
		queue, capabilities = routing.SubscriptionQueue(c.sharedName(asked.Name, true, global)), append(capabilities, capabilityShared)
		if bindings, _, err = c.client.BindingsOf(queue); global {
			capabilities = append(capabilities, capabilityGlobal)
		}
	} else if consumers > 0 {
		return source, "", inUse(queue)
	}
	if isMissing(err) || err == nil && len(bindings) == 0 {
		err = wire.Errorf(wire.NotFound, "the link has no source, and there is no durable subscription named %.200q", asked.Name)
	}
	if err != nil {
		return source, "", err
	}
	const unsettledState = 2
	l.unsubscribe = c.deletion(queue)
	from := mapping.Address{Exchange: bindings[0].Source, Key: bindings[0].Key}
	return wire.Terminus{Address: from.String(), Durable: unsettledState, ExpiryPolicy: "never", DistributionMode: "copy", Capabilities: wire.Symbols(capabilities...)}, queue, nil
}
