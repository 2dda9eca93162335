package amqp

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/amqp/wire"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
)

// retainedName is the argument of a binding that asks for retained values, and the header that marks them.
const retainedName = "x-ferry-retained"

// bindQueue makes a binding and then, if it asks for that, gives its queue the retained values that match.
func (c *connection) bindQueue(spec broker.BindingSpec) error {
	asked, given := spec.Arguments.Get(retainedName)
	if _, isFlag := asked.(bool); given && !isFlag {
		return wire.Errorf(wire.PreconditionFailed, "invalid arg '%s' for a binding of queue '%s': expected a boolean", retainedName, spec.Target)
	}
	if err := c.client.Bind(withoutRetained(spec)); err != nil || asked != true {
		return err
	}
	mark := props.AppendFields(nil, props.Table{{Name: retainedName, Value: true}})
	return c.client.QueueRetained(c.ctx, spec.Source, spec.Key, spec.Target, func(message *broker.Message) bool {
		message.Properties = props.AppendWithHeaders(nil, message.Properties, mark)
		return true
	})
}

func (c *connection) unbindQueue(spec broker.BindingSpec) error {
	return c.client.Unbind(withoutRetained(spec))
}

// withoutRetained leaves the request out of the binding, which is the same one either way.
func withoutRetained(spec broker.BindingSpec) broker.BindingSpec {
	spec.Arguments = slices.DeleteFunc(slices.Clone(spec.Arguments), func(f props.Field) bool { return f.Name == retainedName })
	return spec
}
