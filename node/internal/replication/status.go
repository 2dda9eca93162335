package replication

import (
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store/replica"
)

// Status describes the site's replicas as this one sees them.
func (r *Replica) Status() status.Replication {
	view := r.roster.View()
	all := status.Replication{Replica: r.name, Removed: !view.Listed}
	group := r.group.Load()
	if group == nil {
		return all
	}
	now := group.Status()
	all.Term, all.Fault = now.Term, now.Problem
	for _, each := range now.Replicas {
		declared, _ := view.Site.Replica(each.Name)
		if each.Role == replica.Unreachable {
			each.Problem = r.peers.failure(each.Name)
		}
		all.Replicas = append(all.Replicas, status.Replica{
			Name: each.Name, Role: string(each.Role), Address: declared.Address, LagBytes: each.LagBytes, Fault: each.Problem,
		})
	}
	return all
}
