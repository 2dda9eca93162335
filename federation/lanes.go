package federation

import (
	"iter"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Anywhere is the destination of a shovelled message that any one of the shovel's sites may have.
const Anywhere = lanes.Anywhere

// SignalLane carries what sites tell each other. It is urgent, keeps only the
// latest message of each subject, and does not show in a Status.
const SignalLane = lanes.SignalLane

// RetainedLane carries copies of retained values. It is bulk, and keeps only the latest message of each subject.
const RetainedLane = lanes.RetainedLane

// Lanes is how a site sends. Its methods are for use inside a store transaction.
type Lanes struct {
	site    string
	engine  *lanes.Engine
	history *lanes.History
	earlier iter.Seq[*topology.Topology]
	users   []topology.User
}

// Delivery is a message that leaves a lane.
type Delivery = lanes.Delivery

// Receiver takes the messages that leave a site's lanes, and reads their payloads, which a member cannot.
// Its methods run inside a store transaction.
type Receiver interface {
	// Deliver takes a message for this site, in the record that notes its arrival.
	// False means that there is no room, and that the receiver will call Lanes.Retry when there is.
	Deliver(tx *store.Tx, delivery Delivery) bool
	// Probe says what Deliver would do with a message, and changes nothing.
	Probe(tx *store.Tx, delivery Delivery) Finding
	// Release takes back a message whose destination has left the topology. False means that it goes nowhere else.
	Release(tx *store.Tx, delivery Delivery) bool
	// IsWork reports whether Release would keep a message, and so needs room on the disk.
	IsWork(delivery Delivery) bool
	// Dropped says that a backlog's rule drops a message, and gives its first 16 KiB or more. It must not send.
	Dropped(tx *store.Tx, lane, to string, start store.Body)
	// Subject gives the routing key of a payload, for lanes that keep only the latest.
	Subject(payload []byte) string
}

// Site is this site's name.
func (l Lanes) Site() string { return l.site }

// Users lists who may log in at this site. Unlike the topology, it has their password hashes.
func (l Lanes) Users() []topology.User { return l.users }

// Earlier gives the topologies before the one in force, newest first, for judging a backlog. It may not be used inside Config.OnTopology.
func (l Lanes) Earlier() iter.Seq[*topology.Topology] { return l.earlier }

// Offer reports whether the lane has room for a message of that many bytes. If
// not, it gives the lane's overflow rule, and Config.OnChange follows when there is room.
func (l Lanes) Offer(_ *store.Tx, lane string, to []string, key string, bytes int) (ok bool, rule topology.Overflow) {
	return l.engine.Origin.Offer(lane, to, key, bytes)
}

// CountRejected records that a message was refused to its publisher.
func (l Lanes) CountRejected(tx *store.Tx, lane string, to []string) {
	l.engine.Origin.CountRejected(tx, lane, to)
}

// Send puts a body of at most 256 MiB on a lane, whatever Offer said.
func (l Lanes) Send(tx *store.Tx, lane string, to []string, key string, body store.Body, born time.Duration) {
	l.engine.Origin.Send(tx, lane, to, key, body, born)
}

// Retry says that a delivery which the receiver declined may now succeed.
func (l Lanes) Retry(tx *store.Tx) { l.engine.Retry(tx) }

// Reach reports whether a working path leads to a site, and the cost of the best path. One that starts with a paused link does not work.
func (l Lanes) Reach(_ *store.Tx, site string) (live bool, cost int) {
	route := l.engine.Route(site)
	return route.Live && !l.engine.Paused(route.Next), route.Cost
}

// NextHop is the neighbour that traffic for a site goes to, or "" if there is no path.
func (l Lanes) NextHop(_ *store.Tx, site string) string { return l.engine.Route(site).Next }

// Version says in a few bytes how far the lanes between this site and another have got. It is for that site's Forgotten.
func (l Lanes) Version(_ *store.Tx, site string) []byte { return l.history.Version(site) }

// Forgotten takes a Version that another site has made since this one started. Its result
// rises when this site turns out to have forgotten messages that passed between them.
func (l Lanes) Forgotten(_ *store.Tx, site string, version []byte) (measure uint64, err error) {
	return l.history.Forgotten(site, version)
}

// LostAt is when this site last found that it lacks messages which it had acknowledged to another, or 0.
func (l Lanes) LostAt(_ *store.Tx, site string) time.Duration { return l.history.LostAt(site) }

// Delivered reports whether a site has acknowledged all that this one had for it at a time on the store's clock.
func (l Lanes) Delivered(tx *store.Tx, site string, by time.Duration) bool {
	return l.history.Delivered(tx, site, by)
}
