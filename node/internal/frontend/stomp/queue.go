package stomp

import (
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/node/internal/arguments"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/translate"
)

// queueOptions is what a frame's headers say about a queue. A nil flag is not given.
type queueOptions struct {
	durable, autoDelete, exclusive *bool
	arguments                      props.Table
}

// take reports whether a header is about the queue.
func (s *queueOptions) take(h header) (taken bool, err error) {
	var flag **bool
	switch h.name {
	case "durable":
		flag = &s.durable
	case "auto-delete":
		flag = &s.autoDelete
	case "exclusive":
		flag = &s.exclusive
	default:
		argument, known := arguments.FromText(h.name, h.value)
		if known {
			s.arguments = append(s.arguments, argument)
		}
		return known, nil
	}
	set, err := translate.Boolean(h.value)
	if *flag = &set; err != nil {
		return true, badHeader(h.name, err)
	}
	return true, nil
}

// queueOptionsOf reads SUBSCRIBE and UNSUBSCRIBE, where persistent is an older name for durable.
func queueOptionsOf(f *frame) (s queueOptions, err error) {
	for _, h := range f.headers {
		if h.name == "persistent" && s.durable == nil {
			h.name = "durable"
		}
		if _, err := s.take(h); err != nil {
			return s, err
		}
	}
	return s, nil
}

func (s *queueOptions) given() bool {
	return s.durable != nil || s.autoDelete != nil || s.exclusive != nil || s.arguments != nil
}

func or(flag *bool, fallback bool) bool {
	if flag == nil {
		return fallback
	}
	return *flag
}

// apply changes the defaults in spec to what was given.
func (s *queueOptions) apply(client *broker.Client, spec routing.QueueSpec) (routing.QueueSpec, error) {
	spec.Durable, spec.AutoDelete, spec.Exclusive = or(s.durable, spec.Durable), or(s.autoDelete, spec.AutoDelete), or(s.exclusive, spec.Exclusive)
	err := arguments.Queue(&spec, client.QueueArguments(spec.Name, s.arguments))
	return spec, err
}

func (c *connection) declare(defaults routing.QueueSpec, s *queueOptions) error {
	spec, err := s.apply(c.client, defaults)
	if err == nil {
		_, err = c.client.DeclareQueue(spec, false)
	}
	return err
}

// declareForSend skips a declaration that repeats the last, so that its messages can share a batch.
func (c *connection) declareForSend(name string, s *queueOptions) (declared func() error, err error) {
	spec, err := s.apply(c.client, routing.QueueSpec{Name: name, Durable: true})
	if err != nil {
		return nil, err
	}
	declared = func() error {
		_, err := c.client.DeclareQueue(spec, false)
		return err
	}
	if summary := fmt.Sprintf("%q %v %v %v %#v", name, spec.Durable, spec.AutoDelete, spec.Exclusive, s.arguments); summary != c.lastDeclared {
		if err = c.flush(); err == nil {
			err = declared()
		}
		c.lastDeclared = summary
	}
	return declared, err
}

// ensureQueue takes a queue as it finds it, and makes a durable one if there is none.
func (c *connection) ensureQueue(name string) error {
	spec := routing.QueueSpec{Name: name, Durable: true}
	_, err := c.client.DeclareQueue(spec, true)
	if isMissing(err) {
		_, err = c.client.DeclareQueue(spec, false)
	}
	return err
}

func isMissing(err error) bool {
	refused, ok := errors.AsType[*errs.Error](err)
	return ok && refused.Kind == errs.NotFound
}
