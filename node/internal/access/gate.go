// Package access decides who a client is and which vhosts it may open. Every
// front end reaches the broker through its Gate, which also lists the live connections.
package access

import (
	"context"
	"sync"

	"github.com/ferrymq/ferry/node/internal/broker"
)

const guest = "guest"

// Gate admits clients to one broker.
type Gate struct {
	core *broker.Broker

	mutex  sync.Mutex
	live   map[*broker.Client]*Connection
	lastID uint64
}

// Identity is a client that has logged in.
type Identity struct {
	User string
	Role Role
}

// New returns a gate with no users, which admits guest from loopback.
func New(core *broker.Broker) *Gate {
	return &Gate{core: core, live: map[*broker.Client]*Connection{}}
}

// Connect is Login and then Open.
func (g *Gate) Connect(ctx context.Context, a Attempt) (*broker.Client, error) {
	who, err := g.Login(ctx, a)
	if err != nil {
		return nil, err
	}
	return g.Open(who, a)
}

// Login checks credentials. It may wait for seconds, and then refuses with ErrCredentials or ErrLimit.
func (g *Gate) Login(_ context.Context, a Attempt) (*Identity, error) {
	switch {
	case a.User != a.Password || a.User != guest && a.User != "":
		return nil, Refuse(ErrCredentials, "wrong user name or password")
	case !a.address().IsLoopback():
		return nil, Refuse(ErrCredentials, "user 'guest' can only connect via localhost")
	case a.Foreign:
		return nil, Refuse(ErrCredentials, "user 'guest' needs a loopback address in the URL, and is closed to web pages of other origins")
	}
	return &Identity{User: guest, Role: Admin}, nil
}

// Open admits a client that has logged in to a.Vhost. Closing the client takes it off the list of connections.
func (g *Gate) Open(who *Identity, a Attempt) (*broker.Client, error) {
	client, err := g.core.Connect(a.Vhost)
	if err != nil {
		return nil, Refuse(ErrNoVhost, "%v", err)
	}
	client.Authorize(func() broker.Permit { return broker.Permit{User: who.User} })
	g.list(client, who, a)
	return client, nil
}
