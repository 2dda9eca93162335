// Package queue owns queues and streams: their lists in the store, their limits and delays, the choice among their
// consumers, and the messages that wait to be dead-lettered. It knows nothing of exchanges, clients or other sites.
//
// Packages vhosts and broker call it inside a transaction. A change only marks a queue as touched, and Engine.Flush then delivers and
// applies limits, in steps of bounded size. A message is never handed out before the record that added it is as safe as its publisher asked.
package queue
