package metrics

import (
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/status"
)

// StandbyRoute serves /metrics at a replica that has no leader. It leaves out what only a broker knows.
func StandbyRoute(read func() status.Status, version string) httpapi.Route {
	return httpapi.NewRoute("GET /metrics", auth.Monitor, handler(func() snapshot {
		return snapshot{Status: read(), version: version, standby: true}
	}))
}

func (s *snapshot) writeReplicas(out writer) {
	if len(s.Replicas) == 0 {
		return
	}
	out.gauge("replica_term", "The Raft term, which grows with each election.")(float64(s.Term))
	roles := out.gauge("replica_role", "1 for the role that each replica has.", "replica", "role")
	lag := out.gauge("replica_lag_bytes", "How much of the log each replica lacks.", "replica")
	for _, each := range s.Replicas {
		roles(1, each.Name, each.Role)
		lag(float64(each.LagBytes), each.Name)
	}
}
