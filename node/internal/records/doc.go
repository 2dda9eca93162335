// Package records is what the packages of the core share for keeping their state in the store: how keys are
// named, how tables and counters are read, and the count of messages that a damaged disk has cost.
// It has no state of its own, and what it writes is part of the stored format.
package records
