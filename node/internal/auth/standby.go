package auth

// NewStandby returns a gate with no broker behind it, for a replica that has no leader.
// Open refuses every client with the error that why gives.
func NewStandby(why func() error) *Gate {
	g := New(nil)
	g.unavailable = why
	return g
}
