// Package leak makes the loss of a read permission hold at other sites too. A leak is a binding whose maker may no longer
// read its source. The package stores the leaks that sites have told each other, and the worker runs it.
//
// A site is believed only about queues and exchanges that it shares with this one.
package leak

import (
	"bytes"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/forward/catchup"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// A user who has lost the right to read an exchange must not read it at another site, through a shared queue, a subscription
// or a federated exchange that their old binding feeds. So a site tells its partners of such leaks. Most sites never have any.
const (
	toldLeaksPrefix  = "bridge/leaks-told/"
	heardLeaksPrefix = "bridge/leaks-heard/"
)

// Users is the site's logins, as the forwarder needs them.
type Users interface {
	// PermitOf is what a user may do now.
	PermitOf(user, vhost string, grant []byte) acl.Permit
	// Review judges every connected client again.
	Review(tx *store.Tx)
}

// Tracker announces this site's leaks, and has the broker enforce those of other sites.
type Tracker struct {
	here     *local.Site
	partners *catchup.Partners

	users Users
	any   bool // there are leaks; only then can a change of bindings matter, since a new binding's maker has the permission
	stale bool
}

// New makes a tracker, which announces nothing until it has the users.
func New(here *local.Site, partners *catchup.Partners) *Tracker {
	return &Tracker{here: here, partners: partners}
}

// UsersChanged follows each topology, once its users are in force.
func (l *Tracker) UsersChanged(tx *store.Tx, users Users) {
	l.users, l.stale = users, true
	l.enforce(tx)
	l.here.Wake()
}

// BindingsChanged notes that a client here has bound or unbound something.
func (l *Tracker) BindingsChanged() {
	if l.any {
		l.stale = true
		l.here.Wake()
	}
}

// Repeat has a site told again, even if there is nothing to tell: this one may have been restored, and have forgotten what it said.
func (l *Tracker) Repeat(tx *store.Tx, site string) {
	tx.Put(toldLeaksPrefix+site, []byte{0})
	l.stale = true
	l.here.Wake()
}

// shares reports whether what enters a leak's target at one site can reach another.
func (l *Tracker) shares(from, to string, leak acl.Leak) bool {
	target := graph.Resource{Vhost: leak.Vhost, Name: leak.Target}
	if leak.ToExchange {
		fanOut := l.here.View(from).FanOuts[target]
		return fanOut != nil && graph.Reaches(fanOut.Legs(), to)
	}
	if _, ok := routing.SubscriptionOf(leak.Target); ok { // its record may not have come yet
		return slices.Contains(l.here.View(from).Vhosts, leak.Vhost) && slices.Contains(l.here.View(to).Vhosts, leak.Vhost)
	}
	p := l.here.Graph.SharedHere(target)
	return p != nil && graph.TakesPart(p, from) && graph.TakesPart(p, to)
}

// Announce tells each partner the leaks that concern it, if those have changed.
func (l *Tracker) Announce(tx *store.Tx) {
	if !l.stale || l.users == nil {
		return
	}
	all := l.here.Binders.Leaks(tx, l.here.Graph.HasUser, l.users.PermitOf)
	l.stale, l.any = false, len(all) > 0
	for site := range l.partners.Sites() {
		var names []byte
		for _, each := range all {
			if kind := "queue"; len(names) < signal.MaxBytes/2 && l.shares(l.here.Name, site, each) {
				if each.ToExchange {
					kind = "exchange"
				}
				names = message.AppendNames(names, each.Vhost, each.User, each.Source, kind, each.Target)
			}
		}
		if told, _ := tx.Get(toldLeaksPrefix + site); !bytes.Equal(told, names) {
			putOrDelete(tx, toldLeaksPrefix+site, names)
			l.here.Signal(tx, []string{site}, signal.KindLeaks, graph.Resource{}, props.Table{{Name: "leaks", Value: names}})
		}
	}
}

func putOrDelete(tx *store.Tx, key string, value []byte) {
	if len(value) == 0 {
		tx.Delete(key)
	} else {
		tx.Put(key, value)
	}
}

// Hear replaces what a site has said of its leaks.
func (l *Tracker) Hear(tx *store.Tx, site string, names []byte) {
	if heard, _ := tx.Get(heardLeaksPrefix + site); !bytes.Equal(heard, names) {
		putOrDelete(tx, heardLeaksPrefix+site, bytes.Clone(names))
		l.enforce(tx)
	}
}

// enforce gives the broker what has been heard, as far as each site shares the target with this one.
func (l *Tracker) enforce(tx *store.Tx) {
	var all []acl.Leak
	for _, key := range tx.Keys(heardLeaksPrefix) {
		site := strings.TrimPrefix(key, heardLeaksPrefix)
		if _, member := l.here.Graph.Site(site); !member {
			tx.Delete(key)
			continue
		}
		heard, _ := tx.Get(key)
		for names := message.Names(heard); len(names) >= 5; names = names[5:] {
			leak := acl.Leak{Vhost: names[0], User: names[1], Source: names[2], ToExchange: names[3] == "exchange", Target: names[4], Site: site}
			if l.shares(site, l.here.Name, leak) {
				all = append(all, leak)
			}
		}
	}
	if l.here.Binders.SetLeaksElsewhere(tx, all); len(all) > 0 && l.users != nil {
		l.users.Review(tx)
	}
}
