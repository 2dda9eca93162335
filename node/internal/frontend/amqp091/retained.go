package amqp091

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/props"
)

// bindQueue makes a binding and then, if it asks for that, gives its queue the retained values that match.
func (c *connection) bindQueue(spec broker.BindingSpec) error {
	asked, given := spec.Arguments.Get(broker.HeaderRetained)
	if _, isFlag := asked.(bool); given && !isFlag {
		return wire.Errorf(wire.PreconditionFailed, "invalid arg '%s' for a binding of queue '%s': expected a boolean", broker.HeaderRetained, spec.Target)
	}
	if err := c.client.Bind(withoutRetained(spec)); err != nil || asked != true {
		return err
	}
	return c.retained.Follow(c.ctx, c.client, withoutRetained(spec))
}

func (c *connection) unbindQueue(spec broker.BindingSpec) error {
	return c.client.Unbind(withoutRetained(spec))
}

// withoutRetained leaves the request out of the binding, which is the same one either way.
func withoutRetained(spec broker.BindingSpec) broker.BindingSpec {
	spec.Arguments = slices.DeleteFunc(slices.Clone(spec.Arguments), func(f props.Field) bool { return f.Name == broker.HeaderRetained })
	return spec
}
