package status

import (
	"fmt"
	"strings"
	"testing"
)

func TestEachReplicaHasAtMostOneProblem(t *testing.T) {
	s := Empty("hq", "net")
	s.AddReplication(Replication{Replica: "a", Replicas: []Replica{
		{Name: "a", Role: Leader}, {Name: "b", Role: Follower, LagBytes: behindBytes + 1}, {Name: "c", Role: Follower, Fault: "its disk is full"},
		{Name: "d", Role: Unreachable, LagBytes: behindBytes + 1}, {Name: "e", Role: Follower, LagBytes: 1},
	}}, true)
	var got []string
	for _, p := range s.Problems {
		got = append(got, p.Name+" "+string(p.Code))
	}
	if want := "[b replica-behind c replica-failing d replica-unreachable]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestClientsOfAMinorityLearnNoAddress(t *testing.T) {
	text := Replication{Replica: "a", Fault: "dial 10.0.0.2", Replicas: []Replica{
		{Name: "a", Role: Follower}, {Name: "b", Role: Unreachable, Address: "10.0.0.2:1", Fault: "dial 10.0.0.2"}, {Name: "c", Role: Learner},
	}}.Unavailable()
	if !strings.HasPrefix(text, "no quorum") || !strings.Contains(text, "1 of 3") || strings.Contains(text, "10.0") {
		t.Error(text)
	}
}
