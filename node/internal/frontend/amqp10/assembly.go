package amqp10

import (
	"context"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/mapping"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/scratch"
)

// maxAssemblingBytes bounds the unfinished messages on all of a connection's links.
const maxAssemblingBytes = 2 * message.MaxBodyBytes

// assembly is a delivery that comes in several frames.
type assembly struct {
	started  bool
	first    wire.Transfer
	payload  []byte
	reserved int   // in the broker
	refused  error // if set, the rest of it is discarded
}

// intake accounts for the memory of a connection's assemblies. Nothing says how large one will be, so that is reserved as it arrives.
type intake struct {
	client          *broker.Client
	bytes, reserved int
}

func (in *intake) mustReserve(a *assembly, more int) bool {
	return a.refused == nil && in.bytes+more > in.reserved+broker.UnreservedBytes
}

func (in *intake) add(ctx context.Context, a *assembly, part []byte) (err error) {
	switch size := len(a.payload) + len(part); {
	case a.refused != nil:
		return nil
	case size > in.client.MaxBodyBytes()+mapping.MaxSectionBytes:
		err = in.client.CheckSize(uint64(size))
	case in.bytes+len(part) > maxAssemblingBytes:
		err = wire.Errorf(wire.ResourceLimitExceeded, "unfinished messages on this connection exceed %d bytes; finish one before starting the next", maxAssemblingBytes)
	case in.mustReserve(a, len(part)):
		// All of it is charged to this one, since another that has a reservation may finish first.
		step := in.bytes + len(part) - in.reserved
		if err = in.client.Reserve(ctx, step); err == nil {
			a.reserved, in.reserved = a.reserved+step, in.reserved+step
		}
	}
	if err == nil {
		a.payload, in.bytes = scratch.Append(a.payload, part, 0), in.bytes+len(part)
		return nil
	}
	if localRefusal(err) == nil {
		return err
	}
	first := a.first
	in.drop(a)
	*a = assembly{started: true, first: first, refused: err}
	return nil
}

func (in *intake) drop(a *assembly) {
	in.client.Release(a.reserved)
	in.bytes, in.reserved = in.bytes-len(a.payload), in.reserved-a.reserved
	*a = assembly{}
}
