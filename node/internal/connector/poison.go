package connector

import (
	"errors"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxAmbiguousFailures is how often in a row a message must fail, in a way that may not be its own fault, before it is parked.
const maxAmbiguousFailures = 5

// suspect is the message at the head of an outbound staging queue, and how often it has failed when sent alone.
type suspect struct {
	position uint64
	failures int
}

// poisonCause examines a message that was sent alone and not confirmed. It returns why the outside broker can never
// take it, or nil if the failure would have stopped any message, so that the pump should wait and retry.
func (p *pump) poisonCause(l *remote, each *publication) error {
	var reason string
	tries := 0
	switch refusal := l.refusal(); {
	case refusal != nil:
		reason, tries = l.login.redact(refusal.Reason), tolerated(refusal)
	case l.ctx.Err() != nil:
		return nil // a lost connection says nothing either way
	case p.end.Queue != "" && l.isEmpty(p.end.Queue):
		reason, tries = "its queue refuses it even when empty, as when it is larger than x-max-length-bytes", maxAmbiguousFailures
	}
	if tries == 0 {
		p.suspect = suspect{}
		return nil
	}
	if p.suspect.position != each.Position {
		p.suspect = suspect{position: each.Position}
	}
	if p.suspect.failures++; p.suspect.failures < tries {
		return nil
	}
	return errors.New(reason)
}

// tolerated is how many such refusals of one message prove that it will never be taken, or 0 if none do.
func tolerated(refusal *amqp.Error) int {
	if refusal == nil {
		return 0
	}
	switch refusal.Code {
	case amqp.PreconditionFailed, amqp.ContentTooLarge:
		return 1
	case amqp.AccessRefused:
		// Only the text tells a routing key that is forbidden from an exchange that is.
		if strings.Contains(refusal.Reason, "access to topic") {
			return 1
		}
	case amqp.FrameError, amqp.SyntaxError, amqp.UnexpectedFrame, amqp.NotImplemented, amqp.InternalError:
		return maxAmbiguousFailures
	}
	return 0
}

// refusal returns the error with which the outside broker closed the channel or the connection, if it has.
func (l *remote) refusal() *amqp.Error {
	if refusal, ok := errors.AsType[*amqp.Error](l.cause()); ok && refusal.Server {
		return refusal
	}
	return nil
}

// isEmpty reports whether the outside broker says that a queue has no message ready.
func (l *remote) isEmpty(queue string) bool {
	channel, err := l.connection.Channel()
	if err != nil {
		return false
	}
	state, err := channel.QueueDeclarePassive(queue, false, false, false, false, nil)
	return err == nil && channel.Close() == nil && state.Messages == 0
}
