// Package goodput holds the tests of how well one link uses its path. They run two sites, with no broker, in virtual time.
package goodput
