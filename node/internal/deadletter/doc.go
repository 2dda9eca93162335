// Package deadletter reads and writes the headers that tell of a message's deaths: RabbitMQ's x-death, which any
// client may see and forge, and the brokers' own Record, which finds cycles and the way home across sites.
// It has no state. The broker calls it when it publishes or replays a dead letter.
package deadletter
