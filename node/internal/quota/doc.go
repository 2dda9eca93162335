// Package quota owns the limits of a node and of its vhosts, and how much of each is used: counts, memory,
// disk and rates. It answers whether there is room, and the broker decides who waits.
//
// Its state belongs to the store's lock, unless a method says otherwise.
package quota
