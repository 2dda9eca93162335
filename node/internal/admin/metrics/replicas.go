package metrics

import "github.com/ferrymq/ferry/federation"

func writeReplicas(out writer, t *federation.Totals) {
	if len(t.Replicas) == 0 {
		return
	}
	out.gauge("replica_term", "The Raft term, which grows with each election.")(float64(t.Term))
	roles := out.gauge("replica_role", "1 for the role that each replica has.", "replica", "role")
	lag := out.gauge("replica_lag_bytes", "How much of the log each replica lacks.", "replica")
	for _, each := range t.Replicas {
		roles(1, each.Name, each.Role)
		lag(float64(each.LagBytes), each.Name)
	}
}
