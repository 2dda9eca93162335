// Package broker is what every protocol's front end drives. It owns clients, their channels, consumers and
// transactions, and lasting sessions. What they store belongs to package vhosts, and what they may do to package acl.
//
// A client's message takes three steps:
//
//   - Route (route.go). With no lock, Channel.Publish parses it, checks the client's rights and matches it
//     against a snapshot of the routing table. That gives a plan.
//   - Commit (publish.go). One transaction applies a bounded step of plans, and routes again any whose snapshot is out of date.
//   - Deliver (consumer.go). The queue hands the message to a consumer once it is as safe as its durability asks,
//     and the front end takes it from the client's outbox and encodes it outside the lock.
//
// All other state belongs to the store's lock. A method that takes a *store.Tx must be called inside an
// Update, and the others enter one. A job of any size, such as a close, takes the lock once for each step.
package broker
