package acl

// Access is one of RabbitMQ's three permissions.
type Access int

// The permissions.
const (
	Configure Access = iota
	Write
	Read
)

func (a Access) String() string { return [...]string{"configure", "write", "read"}[a] }

// Permit is what a client's user may do in its vhost. Its functions may be called anywhere, with or without the store's lock.
type Permit struct {
	User      string                                      // empty for the node's own clients, which may pass on any user id
	Allows    func(access Access, name string) bool       // on an exchange or a queue; nil allows all
	AllowsKey func(access Access, topic, key string) bool // on a topic exchange; nil allows all
	// LimitsKeys reports whether there is any key that it may not write to a topic exchange. Nil means that there is none.
	LimitsKeys func(topic string) bool
	MayReply   bool   // it may answer the requests that it consumes, with no right to the default exchange
	Grant      []byte // for a token: what Permits needs to judge it again
}

// Permits says what a user who has no connection may do now. The grant is that of its last Permit. It runs under the store's lock.
type Permits func(user, vhost string, grant []byte) Permit
