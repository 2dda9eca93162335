package access

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
)

// Connection is a live client.
type Connection struct {
	ID                    uint64 // unique until the node restarts
	Protocol, User, Vhost string
	Peer, Name            string
	TLS                   bool
	Since                 time.Time
	Client                *broker.Client
	Close                 func(reason string) // does not wait
}

// Connections lists the live clients, oldest first.
func (g *Gate) Connections() []Connection {
	g.mutex.Lock()
	all := make([]Connection, 0, len(g.live))
	for _, c := range g.live {
		all = append(all, *c)
	}
	g.mutex.Unlock()
	slices.SortFunc(all, func(a, b Connection) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

func (g *Gate) list(client *broker.Client, who *Identity, a Attempt) {
	if a.Close == nil {
		return
	}
	client.OnClose(func() {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		delete(g.live, client)
	})
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.lastID++
	g.live[client] = &Connection{
		ID: g.lastID, Protocol: a.Protocol, User: who.User, Vhost: a.Vhost, Peer: a.Remote.String(), Name: a.Name,
		TLS: a.TLS != nil, Since: time.Now(), Client: client, Close: a.Close,
	}
}
