// Package links holds no code. Its tests run whole nodes in virtual time over paths
// that block, throttle, shrink and move, and measure heal times and metered bytes.
package links
