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
	starts map[string]uint64 // as of the last status
}

type passer struct {
	heard context.Context
	drop  context.CancelFunc
}

// whileHeard returns a context that ends when Raft next finds the replica unreachable, or started again.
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
	starts := map[string]uint64{}
	for _, each := range replicas {
		restarted := p.starts[each.Name] != 0 && each.Start != 0 && p.starts[each.Name] != each.Start
		if found, known := p.byName[each.Name]; known && (restarted || each.Role == replica.Unreachable) {
			found.drop()
			delete(p.byName, each.Name)
		}
		starts[each.Name] = each.Start
	}
	p.starts = starts
}
