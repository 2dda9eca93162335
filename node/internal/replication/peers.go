package replication

import (
	"context"
	"net"
	"sync"

	"github.com/ferrymq/ferry/federation"
)

// peers is Raft's transport.
type peers struct {
	endpoint *federation.ReplicaEndpoint
	accepted chan *federation.ReplicaConn
	failures sync.Map // why the last dial of a replica failed, by its name
}

func (p *peers) Dial(ctx context.Context, name string) (net.Conn, error) {
	conn, err := p.endpoint.Dial(ctx, name, federation.ForRaft)
	if err != nil {
		p.failures.Store(name, err.Error())
		return nil, err
	}
	p.failures.Delete(name)
	return conn, nil
}

func (p *peers) failure(name string) string {
	stored, _ := p.failures.Load(name)
	text, _ := stored.(string)
	return text
}

func (p *peers) Accept(ctx context.Context) (net.Conn, string, error) {
	select {
	case conn := <-p.accepted:
		return conn, conn.Replica, nil
	case <-ctx.Done():
		return nil, "", ctx.Err()
	}
}
