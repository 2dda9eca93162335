// Package vhosts owns what a site stores for its applications: each vhost's exchanges, queues, bindings, shared subscriptions and
// retained values. It knows nothing of connections or permissions. The broker drives it for clients, and forward for other sites.
//
// Every message takes one way in. A Plan is started, enters exchanges, and is committed:
//
//   - A client's message (Plan.Start) or a link's (Set.StartPlan) is routed with no lock, on a snapshot of the routing table,
//     and then joins a transaction. One that comes out of the store is routed in its transaction (Vhost.Route).
//   - Set.Commit judges the limits, and then adds it to its queues and lanes, all or nothing. Set.Publish wraps that for clients.
//
// All other state belongs to the store's lock. The work that changes make due is done at the end of every transaction.
package vhosts
