// Package retained owns a vhost's retained values: one message, tombstone or placeholder for each exchange and key.
// The broker calls it inside a transaction, and does all delivering itself.
//
// A key's revision never goes back, even after its tombstone is evicted, so sites agree on the value whatever the order of arrival.
package retained
