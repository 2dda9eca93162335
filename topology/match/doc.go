// Package match decides whether a message is wanted: by its routing key, with topic patterns,
// and by its headers and properties, with JMS-style selectors. It also names the types of exchange, for the topology and the broker alike.
//
// Keys and patterns are words joined by dots. In a pattern, "*" stands for one word and "#" for
// zero or more. As in RabbitMQ, the empty key has no words, while "a..b" and "a." hold an empty one.
package match
