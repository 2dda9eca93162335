// Package broker is the protocol-neutral core of one site. It owns clients, their channels and transactions,
// and the vhosts, each of which joins a routing table to queues, limits, retained values and sessions.
// Front ends drive it through a Client, and it reaches other sites through a Forwarder.
//
// A message takes three steps:
//
//   - Route (route.go). With no lock, Channel.Publish parses it, checks the client's rights and matches it
//     against a snapshot of the routing table. That gives a Plan. A link does the same with StartPlan.
//   - Commit (publish.go, commit.go). One transaction applies a bounded step of plans, and routes again
//     any whose snapshot is out of date. Commit judges the limits, and then adds the message to its queues
//     and lanes, all or nothing. A dead letter, a will or a replay comes out of the store, and so is routed in its transaction.
//   - Deliver (consumer.go). The queue hands the message to a consumer once it is as safe as its durability asks,
//     and the front end takes it from the client's outbox and encodes it outside the lock.
//
// All other state belongs to the store's lock. A method that takes a *store.Tx must be called inside an
// Update, and the others enter one. The work that changes make due is done at the end of every transaction.
package broker
