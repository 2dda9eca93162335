package auth

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
)

// Connection is a live client.
type Connection struct {
	ID                    uint64 // unique until the node restarts
	Protocol, User, Vhost string
	Peer, Name            string
	Local                 string // empty for HTTP
	Properties            []byte // as in Attempt
	TLS                   bool
	Since                 time.Time
	Client                *broker.Client
	Close                 func(reason string) // does not wait
}

// connection changes only under the gate's mutex.
type connection struct {
	Connection
	who    *Identity
	expiry *time.Timer // nil without a token
}

// Connections lists the live clients, oldest first.
func (g *Gate) Connections() []Connection {
	g.mutex.Lock()
	all := make([]Connection, 0, len(g.live))
	for _, c := range g.live {
		all = append(all, c.Connection)
	}
	g.mutex.Unlock()
	slices.SortFunc(all, func(a, b Connection) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

func (g *Gate) list(client *broker.Client, who *Identity, a Attempt) {
	if a.Close == nil {
		return
	}
	c := &connection{Connection: Connection{
		Protocol: a.Protocol, User: who.User, Vhost: a.Vhost, Peer: a.Remote.String(), Name: a.Name,
		TLS: a.TLS != nil, Since: time.Now(), Client: client, Close: a.Close, Properties: a.Properties,
	}}
	if a.Local != nil {
		c.Local = a.Local.String()
	}
	client.OnClose(func() {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		delete(g.live, client)
		c.setIdentityLocked(nil)
	})
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.lastID++
	c.ID, g.live[client] = g.lastID, c
	c.setIdentityLocked(who)
}

// setIdentityLocked records who is connected, and ends the connection when their token expires.
func (c *connection) setIdentityLocked(who *Identity) {
	if c.expiry != nil {
		c.expiry.Stop()
	}
	if c.who, c.expiry = who, nil; who != nil && who.token != nil {
		c.expiry = time.AfterFunc(time.Until(who.token.expires), func() { c.Close(errTokenExpired.Error()) })
	}
}

// Review applies the current users to every connection that depends on them.
func (g *Gate) Review(tx *store.Tx) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	for _, c := range g.live {
		if c.who.token != nil {
			continue
		}
		if permit, err := g.permit(c.who, c.Vhost); err == nil {
			c.Client.SetPermit(tx, permit)
		} else {
			c.Client.Suspend(tx)
			go c.Close(err.Error()) // it may enter the store
		}
	}
}

// closeWithdrawn ends the connections whose tokens were signed with a key that the issuer no longer has.
func (g *Gate) closeWithdrawn() {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	for _, c := range g.live {
		if c.who.token != nil && !g.issuer.accepts(c.who.token.grant) {
			go c.Close(errTokenWithdrawn.Error()) // it may enter the store
		}
	}
}

// Renew gives a connection that logged in with a token another one, for the same user. After an error the old one holds.
// Any other login does not expire, so as in RabbitMQ its secret is ignored.
func (g *Gate) Renew(ctx context.Context, client *broker.Client, secret string) error {
	g.mutex.Lock()
	c := g.live[client]
	hasToken := c != nil && c.who.token != nil
	g.mutex.Unlock()
	if !hasToken {
		return nil
	}
	who, err := g.issuer.identify(ctx, secret)
	if err != nil {
		return err
	}
	if who.User != c.User {
		return Refuse(ErrCredentials, "the new token is for user '%s', and this connection belongs to '%s'", who.User, c.User)
	}
	permit, err := g.permit(who, c.Vhost)
	if err != nil {
		return err
	}
	client.Authorize(func() acl.Permit { return permit })
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.live[client] != nil {
		c.setIdentityLocked(who)
	}
	return nil
}
