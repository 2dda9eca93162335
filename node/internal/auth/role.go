package auth

// Role is what a caller may do through the HTTP API. Each includes those before it.
type Role int

// The roles.
const (
	Public  Role = iota // needs no login
	Client              // publishes and consumes, within its permissions
	Monitor             // also reads status and metrics
	Admin               // also changes the node, and reads any message
)

func (r Role) String() string { return [...]string{"public", "client", "monitor", "admin"}[r] }
