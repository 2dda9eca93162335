// Package interop tests a real ferry process against other people's software: amqp091-go's own tests, Debian's AMQP
// clients and RabbitMQ. Its tests have the build tag interop; 'make conformance' and 'make interop' run them.
package interop
