// Package errs is the error with which the core turns down a client's request. Every package of the core
// returns it, and each front end translates its Kind into the protocol's own code.
package errs
