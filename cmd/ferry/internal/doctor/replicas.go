package doctor

import (
	"context"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/node"
)

// checkReplicas greets the other replicas from this machine, and adds the roles and lags that its node reports.
func (s *siteState) checkReplicas(ctx context.Context, dir string) (d Result) {
	reaches, err := node.ReachReplicas(ctx, dir)
	if err != nil {
		d.add(verdictFailed, "%v", err)
		return d
	}
	answering := 1
	for _, r := range reaches {
		if r.Err == nil {
			answering++
		} else {
			d.add(verdictWarning, "replica %s at %s: %v; check that it runs, and that firewalls pass TCP to that port", r.Name, r.Address, r.Err)
		}
	}
	// Before the first start nobody answers, and that is no fault.
	if all := len(reaches) + 1; answering <= all/2 && s.running {
		d.add(verdictFailed, "replica %s reaches too few of the others to confirm anything: %d of %d answer, itself included", s.replica.Name, answering, all)
	} else {
		d.add(verdictOK, "this is replica %s, and %d of %d answer, itself included", s.replica.Name, answering, all)
	}
	if s.status != nil {
		for _, each := range s.status.Replicas {
			d.add(verdictOK, "%s: %s, %s behind", each.Name, each.Role, output.Bytes(each.LagBytes))
		}
		s.repeatProblems(&d, "no-quorum", "replica-behind", "replica-failing", "replica-removed")
	}
	return d
}
