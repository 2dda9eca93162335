package replication

import (
	"cmp"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store/replica"
)

// condition is a replica in a role. The zero one is the site's being unable to confirm.
type condition struct {
	name string
	role replica.Role
}

// onsets date conditions in memory, since a replica that has no leader cannot date its problems in the store.
type onsets struct {
	mu    sync.Mutex
	began map[condition]time.Time
}

// note returns when each condition of a status began.
func (o *onsets) note(now replica.Status) map[condition]time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	began := map[condition]time.Time{}
	keep := func(c condition) { began[c] = cmp.Or(o.began[c], time.Now()) }
	if now.Problem != "" {
		keep(condition{})
	}
	for _, each := range now.Replicas {
		keep(condition{each.Name, each.Role})
	}
	o.began = began
	return began
}

// Status describes the site's replicas as this one sees them.
func (r *Replica) Status() status.Replication {
	view := r.roster.View()
	all := status.Replication{Replica: r.name, Removed: !view.Listed}
	group := r.group.Load()
	if group == nil {
		return all
	}
	now := group.Status()
	began := r.onsets.note(now)
	if all.Term, all.Fault = now.Term, now.Problem; all.Fault != "" {
		all.FaultSeconds = time.Since(began[condition{}]).Seconds()
	}
	for _, each := range now.Replicas {
		declared, _ := view.Site.Replica(each.Name)
		if each.Role == replica.Unreachable {
			each.Problem = r.peers.failure(each.Name)
		}
		all.Replicas = append(all.Replicas, status.Replica{
			Name: each.Name, Role: string(each.Role), Address: declared.Address, LagBytes: each.LagBytes, Fault: each.Problem,
			RoleSeconds: time.Since(began[condition{each.Name, each.Role}]).Seconds(),
		})
	}
	return all
}
