// Package shovel moves messages from an exchange or a queue here to a shovel's target, by the shovel's lane.
//
// The planner hands it what a shovel takes from an exchange, and the worker has it empty the source queues. A message leaves
// its queue and enters the lane in one transaction, and no shovel carries the same message twice.
package shovel

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/transform"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Shovels runs the shovels that start at this site.
type Shovels struct {
	Transforms *transform.Stages

	here  *local.Site
	turn  int           // rotates the shovel that goes first
	notes []byte        // scratch for a routing header
	trail []header.Stop // scratch for its shovels
}

// New makes the shovels of whichever topology is in force at a site.
func New(here *local.Site) *Shovels {
	sh := &Shovels{here: here}
	sh.Transforms = transform.New(here, sh)
	return sh
}

var anywhere = []string{federation.Anywhere}

// Address gives the destinations and the routing key with which a message goes on a shovel's lane.
func Address(rule *topology.Shovel, key string) (to []string, newKey string) {
	if rule.RewriteKey {
		key = rule.ToKey
	}
	switch {
	case len(rule.ToSites) == 1:
		return rule.ToSites, key
	case rule.Balance == topology.ByKey:
		at := topology.SiteForKey(rule.ToSites, key)
		return rule.ToSites[at : at+1], key
	}
	return anywhere, key
}

// Take starts a message on its way: through the shovel's program, if it has one, and then by its lane.
func (sh *Shovels) Take(tx *store.Tx, rule *topology.Shovel, msg message.Message, earlier *header.Header, born time.Duration) {
	if !sh.Transforms.Take(tx, rule, msg, earlier, born) {
		sh.Send(tx, rule, msg, earlier, born)
	}
}

// Offer reports whether the shovel's lane has room for a message. If not, the worker is woken when it has.
func (sh *Shovels) Offer(tx *store.Tx, rule *topology.Shovel, msg *message.Message) bool {
	to, key := Address(rule, msg.Key)
	ok, _ := sh.here.Lanes.Offer(tx, rule.Lane, to, key, local.SizeOf(msg))
	return ok
}

// Send addresses a message to the shovel's target, and puts it on the shovel's lane.
func (sh *Shovels) Send(tx *store.Tx, rule *topology.Shovel, msg message.Message, earlier *header.Header, born time.Duration) {
	to, msg := sh.Readdress(rule, msg, earlier)
	sh.here.Send(tx, rule.Lane, to, msg, born)
}

// Readdress gives a message as it is on a shovel's lane. That is valid until the next call.
func (sh *Shovels) Readdress(rule *topology.Shovel, msg message.Message, earlier *header.Header) (to []string, _ message.Message) {
	next := header.Header{Vhost: rule.ToVhost, Queue: rule.ToQueue, Moved: true}
	sh.trail = sh.trail[:0]
	if earlier != nil {
		sh.trail = append(sh.trail, earlier.Shovels...)
	}
	if !earlier.CarriedBy(sh.here.Name, rule) {
		sh.trail = append(sh.trail, header.Stop{Site: sh.here.Name, Name: rule.Lane})
	}
	next.Shovels = sh.trail
	sh.notes = next.Append(sh.notes[:0])
	to, msg.Key = Address(rule, msg.Key)
	if rule.ToQueue == "" {
		msg.Exchange = rule.ToExchange
	}
	msg.RoutingHeader = sh.notes
	return to, msg
}

// SendAgain hands a message back to the shovel that owns a lane, if there still is one. It passes the program only if it has not yet.
func (sh *Shovels) SendAgain(tx *store.Tx, lane string, msg message.Message, born time.Duration) bool {
	at := slices.IndexFunc(sh.here.Graph.Config.Shovels, func(s topology.Shovel) bool { return s.Lane == lane })
	if at >= 0 {
		earlier, _ := header.Decode(msg.RoutingHeader) // at worst the trail is forgotten
		if rule := &sh.here.Graph.Config.Shovels[at]; earlier.Input {
			sh.Take(tx, rule, msg, &earlier, born)
		} else {
			sh.Send(tx, rule, msg, &earlier, born)
		}
	}
	return at >= 0
}

// Run empties each shovel's source queue into its lane, while that has room.
// Shovels that share a queue compete for it, like consumers.
func (sh *Shovels) Run(tx *store.Tx) {
	count := len(sh.here.Graph.Config.Shovels)
	sh.turn++
	sh.Transforms.Run(tx)
	for i := range count {
		rule := &sh.here.Graph.Config.Shovels[(sh.turn+i)%count]
		if rule.FromQueue == "" {
			continue
		}
		sh.here.Move(tx, sh.here.Vhosts.Watch(tx, rule.Vhost, rule.FromQueue), func(msg message.Message, born time.Duration) bool {
			earlier, _ := header.Decode(msg.RoutingHeader)
			if earlier.CarriedBy(sh.here.Name, rule) {
				// A replay puts it back in this queue alone, with a clean trail.
				msg.RoutingHeader = (&header.Header{Vhost: rule.Vhost}).AsWork(rule.FromQueue).Append(nil)
				delivery := federation.Delivery{Origin: sh.here.Name, Lane: rule.Lane, Born: born}
				return sh.here.ParkIfRoom(tx, delivery, "it came back to a shovel that had already carried it", msg)
			}
			if sh.Transforms.Busy(rule.Lane) || !sh.Offer(tx, rule, &msg) {
				return false
			}
			sh.Take(tx, rule, msg, &earlier, born)
			return true
		})
	}
}
