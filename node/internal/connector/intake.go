package connector

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
)

// maxPropertyBytes is what fits the largest header frame that Ferry's AMQP clients can be sent.
const maxPropertyBytes = 128<<10 - headerFrameBytes

// intake publishes messages from outside to their staging exchange, which puts them on the shovel's lane.
type intake struct {
	client  *broker.Client
	session *broker.Channel
	events  []broker.Event
}

func newIntake(client *broker.Client) (*intake, error) {
	in := &intake{client: client, session: client.NewChannel(0)}
	// Without confirms, a refusal would be silent.
	return in, in.session.EnableConfirms()
}

// publish waits for room until the context ends. It takes one message, so that after a failure it is known exactly which are stored.
func (in *intake) publish(ctx context.Context, message message.Message) error {
	if len(message.Properties) > maxPropertyBytes {
		return &errs.Error{Kind: errs.TooLarge, Text: fmt.Sprintf("its properties and headers take %d bytes, and the most is %d", len(message.Properties), maxPropertyBytes)}
	}
	_, err := in.session.Publish(ctx, []broker.Publication{{Message: message, Mandatory: true}}, broker.PublishOptions{})
	in.events = in.client.Take(in.events)
	if err == nil && slices.ContainsFunc(in.events, func(e broker.Event) bool { return e.Kind == broker.Refused || e.Kind == broker.Returned }) {
		return fmt.Errorf("exchange %q turned a message away; unbind any full queue from it", message.Exchange)
	}
	return err
}

// neverFits reports whether publish failed because of the message itself, so that waiting would not help.
func neverFits(err error) bool {
	refusal, ok := errors.AsType[*errs.Error](err)
	return ok && refusal.Kind != errs.Unavailable && refusal.Kind != errs.NotFound && !errors.Is(err, errs.ErrRetired)
}
