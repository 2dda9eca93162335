package replication

import (
	"context"
	"sync"

	"github.com/ferrymq/ferry/store/replica"
)

// passers are the followers that have passed clients on to this replica. One that loses power or freezes closes none of their
// connections. Left open, those would keep their unacknowledged messages and exclusive queues from the same clients' next ones.
type passers struct {
	mu     sync.Mutex
	byName map[string]passer
}

type passer struct {
	heard context.Context
	drop  context.CancelFunc
}

// whileHeard returns a context that ends when Raft next finds the replica unreachable.
func (p *passers) whileHeard(name string) context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	found, known := p.byName[name]
	if !known {
		if p.byName == nil {
			p.byName = map[string]passer{}
		}
		found.heard, found.drop = context.WithCancel(context.Background())
		p.byName[name] = found
	}
	return found.heard
}

func (p *passers) dropSilent(replicas []replica.ReplicaStatus) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, each := range replicas {
		if found, known := p.byName[each.Name]; known && each.Role == replica.Unreachable {
			found.drop()
			delete(p.byName, each.Name)
		}
	}
}
