// Package routing owns what is declared in a vhost: the one description of an exchange, a queue and a binding,
// wherever it came from, and the Table that finds a message's queues.
//
// A vhost changes its Table under the store's lock, and each change publishes a new immutable Snapshot.
// Anybody may route on a snapshot at any time, with no lock.
//
// A type of exchange is named in topology/match, and matched here by Index and BindingSpec.Accepts.
// The options of a queue are listed once, in options.go.
package routing
