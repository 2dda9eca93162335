// Package session owns what must outlast an MQTT client's connection: its subscriptions, its will, and the
// packet ids of QoS 2. The broker connects clients to sessions, and keeps their queues.
//
// Every change is stored in the caller's transaction, so a packet id and its message survive a crash together or not at all.
package session
