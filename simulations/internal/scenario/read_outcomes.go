package scenario

import (
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const maxTransactionMessages = 100_000

func readTransaction(entry tomlfile.Value) (messages int, rollbackShare float64) {
	size, given := entry.Get("transaction").Int(1, maxTransactionMessages)
	if !given {
		refuse(entry, "without transaction", "rollback")
	}
	return int(size), share(entry.Get("rollback"))
}

// checkRequeue refuses a consumer that would be given the same message for ever.
func (r *reader) checkRequeue(entry tomlfile.Value, queue oracle.Place) {
	limited := func(o *oracle.Oracle, queue oracle.Place) bool { return o.Deliveries(queue) > 0 }
	if requeue := entry.Get("requeue"); requeue.Exists() && !r.declared(limited, queue) {
		requeue.Report("such a message would come back for ever, because the queue has no delivery_limit", "give the queue one, or use reject")
	}
}
