package status

import "github.com/ferrymq/ferry/federation"

// Report returns what any other site may learn of this one: counts and problems, and nothing of its messages, clients or settings.
// Package admin adds the figures that a status does not have.
func (s *Status) Report(release string) federation.SiteReport {
	problems := make([]federation.Problem, len(s.Problems))
	for i, p := range s.Problems {
		problems[i] = federation.Problem{Code: p.Code, Severity: p.Severity, Site: p.Site, Subject: p.Subject, Message: p.Message, ForSeconds: p.ForSeconds}
		if p.Code == MessagesParked {
			problems[i].Message = DescribeParked(s.Parked, "")
		} else if private(p.Code) {
			kind, _ := Find(p.Code)
			problems[i].Message, problems[i].Name = kind.Means, ""
		}
	}
	return federation.SiteReport{
		Release: release, DiskBytes: s.DiskBytes, Parked: s.Parked, Totals: s.totals(),
		Links: s.Links, Backlogs: s.Backlogs, Relayed: s.Relayed, Arrivals: s.Arrivals, Problems: problems,
	}
}

func (s *Status) totals() *federation.Totals {
	t := &federation.Totals{ResidentBytes: s.Process.ResidentBytes, Queues: len(s.Queues), ParkedDropped: s.ParkedDropped, Term: s.Term, LimitShares: map[string]float64{}}
	for _, q := range s.Queues {
		t.Ready, t.Unacked, t.Waiting, t.Delayed = t.Ready+q.Ready, t.Unacked+q.Unacked, t.Waiting+q.Waiting, t.Delayed+q.Delayed
		t.Consumers, t.Deepest = t.Consumers+q.Consumers, max(t.Deepest, q.Ready)
	}
	for _, each := range s.Limits {
		if each.Limit > 0 {
			t.LimitShares[each.Name] = max(t.LimitShares[each.Name], each.Used/each.Limit)
		}
	}
	for _, each := range s.Backlogs {
		t.Backlog += each.Messages
	}
	for _, each := range s.Relayed {
		t.Relayed, t.RelayedBytes = t.Relayed+each.Messages, t.RelayedBytes+each.Bytes
	}
	for _, each := range s.Arrivals {
		t.Arrived, t.Lost = t.Arrived+each.Received, t.Lost+each.Lost+each.Damaged
	}
	for _, each := range s.Replicas {
		t.Replicas = append(t.Replicas, federation.ReplicaReport{Name: each.Name, Role: each.Role, LagBytes: each.LagBytes})
	}
	return t
}
