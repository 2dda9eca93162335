package amqp

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/amqp/wire"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
)

// maxTTL is ten years, as in RabbitMQ.
const maxTTL = 10 * 365 * 24 * time.Hour

func applyQueueArguments(spec *broker.QueueSpec, arguments props.Table) error {
	for _, argument := range arguments {
		if err := applyQueueArgument(spec, argument); err != nil {
			return invalidArgument("queue", spec.Name, argument, err)
		}
	}
	return nil
}

func applyQueueArgument(spec *broker.QueueSpec, argument props.Field) (err error) {
	switch value := argument.Value; argument.Name {
	case "x-message-ttl":
		var millis *int64
		if millis, err = wholeNumber(value, maxTTL.Milliseconds()); err == nil {
			spec.MessageTTL = new(time.Duration(*millis) * time.Millisecond)
		}
	case "x-max-length":
		spec.MaxLength, err = wholeNumber(value, math.MaxInt64)
	case "x-max-length-bytes":
		spec.MaxBytes, err = wholeNumber(value, math.MaxInt64)
	case "x-overflow":
		err = oneOf(value, "drop-head", "reject-publish")
		if spec.Overflow = new(broker.DropOldest); value == "reject-publish" {
			spec.Overflow = new(broker.RejectNew)
		}
	case "x-dead-letter-exchange":
		spec.DeadLetter, err = shortText(value)
	case "x-dead-letter-routing-key":
		spec.DeadLetterKey, err = shortText(value)
	case "x-queue-type": // every queue is stored alike, so neither this nor the mode has an effect
		err = oneOf(value, "classic", "quorum")
	case "x-queue-mode":
		err = oneOf(value, "default", "lazy")
	default:
		err = checkUnknown(argument)
	}
	return err
}

// refuseArguments checks the arguments of something for which Ferry implements none.
func refuseArguments(kind, name string, arguments props.Table) error {
	for _, argument := range arguments {
		if err := checkUnknown(argument); err != nil {
			return invalidArgument(kind, name, argument, err)
		}
	}
	return nil
}

// checkUnknown refuses an argument that asks a broker for something. Other names are the application's own.
func checkUnknown(argument props.Field) error {
	if strings.HasPrefix(argument.Name, "x-") || argument.Name == "alternate-exchange" {
		return errors.New("this argument is not implemented in Ferry; leave it out")
	}
	return nil
}

func invalidArgument(kind, name string, argument props.Field, cause error) error {
	return wire.Errorf(wire.PreconditionFailed, "invalid arg '%s' for %s '%s': %v", argument.Name, kind, name, cause)
}

func wholeNumber(value any, most int64) (*int64, error) {
	number, ok := props.Integer(value)
	if !ok || number < 0 || number > most {
		return nil, fmt.Errorf("expected an integer from 0 to %d, got the %T '%v'", most, value, value)
	}
	return &number, nil
}

func shortText(value any) (*string, error) {
	text, ok := value.(string)
	if !ok || len(text) > math.MaxUint8 {
		return nil, fmt.Errorf("expected a string of at most %d bytes", math.MaxUint8)
	}
	return &text, nil
}

func oneOf(value any, choices ...string) error {
	if text, _ := value.(string); !slices.Contains(choices, text) {
		return fmt.Errorf("only %s are implemented in Ferry, not '%v'", strings.Join(choices, " and "), value)
	}
	return nil
}
