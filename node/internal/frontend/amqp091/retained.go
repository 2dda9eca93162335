package amqp091

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// bindQueue makes a binding and then, if it asks for that, gives its queue the retained values that match.
func (c *connection) bindQueue(spec routing.BindingSpec) error {
	asked, given := spec.Arguments.Get(message.HeaderRetained)
	if _, isFlag := asked.(bool); given && !isFlag {
		return wire.Errorf(wire.PreconditionFailed, "invalid arg '%s' for a binding of queue '%s': expected a boolean", message.HeaderRetained, spec.Target)
	}
	if err := c.client.Bind(withoutRetained(spec)); err != nil || asked != true {
		return err
	}
	return c.retained.Follow(c.ctx, c.client, withoutRetained(spec))
}

func (c *connection) unbindQueue(spec routing.BindingSpec) error {
	return c.client.Unbind(withoutRetained(spec))
}

// withoutRetained leaves the request out of the binding, which is the same one either way.
func withoutRetained(spec routing.BindingSpec) routing.BindingSpec {
	spec.Arguments = slices.DeleteFunc(slices.Clone(spec.Arguments), func(f props.Field) bool { return f.Name == message.HeaderRetained })
	return spec
}
