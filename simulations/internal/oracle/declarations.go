// Package oracle works out where a message should end up.
//
// It is a second opinion on the broker, so it shares no routing code with it.
// It reads the declarations from the topology's text, and has its own slow and
// plain key matcher, selector evaluator and graph walk.
package oracle

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Oracle holds the declarations of one topology. It is not safe for concurrent use.
type Oracle struct {
	clientBound   []Place // exchanges, at no site
	sites         []topology.Site
	exchanges     map[Place]string // the type, by site, vhost and exchange name
	dropsUnrouted map[Place]bool
	options       map[Place]exchangeOptions
	outside       map[string]*OutsideBroker // by name
	queues        map[Place]queue
	bindings      map[Place][]binding // by source exchange
	federations   []federation
	shovels       []shovel
	subscriptions []*Subscription
	err           error
}

type siteSet map[string]bool

type queue struct {
	QueueOptions
	limits                    Limits
	deadLetter, deadLetterKey *string // nil if not given, since both may be empty
}

type binding struct {
	target         string
	toExchange     bool
	key            string
	hasKey         bool
	where, headers *filter
}

type federation struct {
	lane, vhost, exchange, queue string
	from, to                     siteSet
	keys                         []string
	where                        *filter
	demand                       bool
	maxHops                      int
	limits                       Limits
}

type shovel struct {
	lane     string
	from, to shovelEnd
	// dialler is the site that reads an outside source. A shovel with several is one rule for each.
	dialler  string
	competes bool // with other diallers, for one outside queue
	byKey    bool
	jq       string
	window   time.Duration
	limits   Limits
}

type shovelEnd struct {
	sites                       siteSet
	vhost, queue, exchange, key string
	hasKey                      bool
	uri                         string // of an outside end
}

var standardExchanges = map[string]string{
	"amq.direct": "direct", "amq.fanout": "fanout", "amq.topic": "topic", "amq.headers": "headers", "amq.match": "headers",
}

// New reads a topology that has already been checked.
func New(t *topology.Topology) (*Oracle, error) {
	o := &Oracle{sites: t.Sites(), exchanges: map[Place]string{}, dropsUnrouted: map[Place]bool{}, queues: map[Place]queue{}, bindings: map[Place][]binding{}}
	root := tomlfile.Decode(t.Source()).Root()
	o.options, o.outside = map[Place]exchangeOptions{}, map[string]*OutsideBroker{}
	for _, entry := range root.Get("exchange").List() {
		for _, place := range o.places(entry) {
			o.exchanges[place] = text(entry.Get("type"), "direct")
			o.dropsUnrouted[place] = text(entry.Get("unrouted"), "park") == "drop"
			o.options[place] = readExchangeOptions(entry)
		}
		o.readBindings(entry, true)
	}
	for _, entry := range root.Get("queue").List() {
		declared := readQueue(entry)
		for _, place := range o.places(entry) {
			o.queues[place] = declared
		}
		o.readBindings(entry, false)
	}
	for _, entry := range root.Get("federation").List() {
		o.readFederation(entry)
	}
	for i, entry := range root.Get("shovel").List() {
		vhost := text(entry.Get("vhost"), "/")
		program, _ := entry.Get("jq").Paragraph()
		window, _ := entry.Get("window").Duration()
		o.addShovel(shovel{
			jq: program, window: window,
			lane:   text(entry.Get("name"), fmt.Sprintf("shovel %d", i+1)),
			from:   o.readShovelEnd(entry.Get("from"), vhost),
			to:     o.readShovelEnd(entry.Get("to"), vhost),
			limits: readLimits(entry.Get("backlog"), "max_age"),
			byKey:  text(entry.Get("balance"), "") == "key",
		})
	}
	return o, o.err
}

func (o *Oracle) readFederation(entry tomlfile.Value) {
	rule := federation{
		vhost:    text(entry.Get("vhost"), "/"),
		exchange: text(entry.Get("exchange"), ""),
		queue:    text(entry.Get("queue"), ""),
		from:     o.siteSet(entry.Get("from")),
		to:       o.siteSet(entry.Get("to")),
		where:    o.readSelector(entry.Get("where")),
		maxHops:  math.MaxInt,
		limits:   readLimits(entry.Get("backlog"), "max_age"),
	}
	if across := entry.Get("across"); across.Exists() {
		rule.from, rule.to = o.siteSet(across), o.siteSet(across)
	}
	rule.lane = text(entry.Get("name"), "federation of "+rule.exchange+rule.queue+" in "+rule.vhost)
	for _, key := range entry.Get("keys").List() {
		rule.keys = append(rule.keys, text(key, ""))
	}
	rule.demand, _ = entry.Get("demand").Bool()
	if hops, ok := entry.Get("max_hops").Int(0, math.MaxInt32); ok {
		rule.maxHops = int(hops)
	}
	o.federations = append(o.federations, rule)
}

func (o *Oracle) readShovelEnd(end tomlfile.Value, vhost string) shovelEnd {
	return shovelEnd{
		sites:    o.siteSet(end.Get("site")),
		vhost:    text(end.Get("vhost"), vhost),
		queue:    text(end.Get("queue"), ""),
		exchange: text(end.Get("exchange"), ""),
		key:      text(end.Get("key"), ""),
		hasKey:   end.Get("key").Exists(),
		uri:      text(end.Get("uri"), ""),
	}
}

func (o *Oracle) readBindings(entry tomlfile.Value, toExchange bool) {
	for _, bind := range entry.Get("bind").List() {
		where, headers := o.readSelector(bind.Get("where")), readHeaderTest(bind)
		for _, place := range o.places(entry) {
			source := Place{place.Site, place.Vhost, text(bind.Get("exchange"), "")}
			key := expandSite(text(bind.Get("key"), ""), place.Site)
			o.bindings[source] = append(o.bindings[source], binding{place.Name, toExchange, key, bind.Get("key").Exists(), where, headers})
		}
	}
}

func readLimits(table tomlfile.Value, ageKey string) Limits {
	var limits Limits
	limits.MaxAge, _ = table.Get(ageKey).Duration()
	limits.MaxBytes, _ = table.Get("max_bytes").Size()
	limits.MaxLength, _ = table.Get("max_length").Int(0, math.MaxInt64)
	limits.DropOldest = text(table.Get("overflow"), "") == "drop-oldest"
	isZero := func(key string, limit int64) bool { return table.Get(key).Exists() && limit == 0 }
	if isZero(ageKey, int64(limits.MaxAge)) {
		limits.MaxAge = 1 // the shortest age that still means a limit
	}
	limits.HoldsNothing = isZero("max_bytes", limits.MaxBytes) || isZero("max_length", limits.MaxLength)
	limits.KeepLatest = text(table.Get("keep"), "") == "latest"
	return limits
}

func (o *Oracle) places(entry tomlfile.Value) []Place {
	var places []Place
	for site := range o.siteSet(entry.Get("at")) {
		places = append(places, Place{site, text(entry.Get("vhost"), "/"), text(entry.Get("name"), "")})
	}
	return places
}

func text(value tomlfile.Value, otherwise string) string {
	if found, ok := value.Raw().(string); ok {
		return found
	}
	return otherwise
}

func expandSite(key, site string) string { return strings.ReplaceAll(key, "{site}", site) }

// Queues returns every declared queue, sorted.
func (o *Oracle) Queues() []Place {
	places := make([]Place, 0, len(o.queues))
	for place := range o.queues {
		places = append(places, place)
	}
	slices.SortFunc(places, comparePlaces)
	return places
}

// HasQueue reports whether the queue is declared.
func (o *Oracle) HasQueue(place Place) bool {
	_, ok := o.queues[place]
	return ok
}

// HasExchange reports whether the exchange is declared or standard.
func (o *Oracle) HasExchange(place Place) bool { return o.exchangeType(place) != "" }

func (o *Oracle) exchangeType(place Place) string {
	if kind, ok := o.exchanges[place]; ok {
		return kind
	}
	return standardExchanges[place.Name]
}
