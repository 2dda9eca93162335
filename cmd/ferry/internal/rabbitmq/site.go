package rabbitmq

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/topology/match"
)

const (
	exchangeKind    = "exchange"
	queueKind       = "queue"
	shovelKind      = "shovel"
	upstreamKind    = "federation-upstream"
	upstreamSetKind = "federation-upstream-set"
)

// resource names anything that lives in a vhost.
type resource struct{ kind, vhost, name string }

func (r resource) String() string {
	if r.vhost == defaultVhost {
		return fmt.Sprintf("%s %q", r.kind, r.name)
	}
	return fmt.Sprintf("%s %q in vhost %q", r.kind, r.name, r.vhost)
}

func (r resource) standard() bool { return r.kind == exchangeKind && match.StandardType(r.name) != "" }

func (r resource) compare(other resource) int {
	return cmp.Or(cmp.Compare(r.kind, other.kind), cmp.Compare(r.vhost, other.vhost), cmp.Compare(r.name, other.name))
}

func sortedResources[V any](m map[resource]V) []resource {
	return slices.SortedFunc(maps.Keys(m), resource.compare)
}

// parameter is a shovel, an upstream or a set of upstreams.
type parameter struct {
	resource
	value any
}

// site is what one broker or cluster defines.
type site struct {
	name, version, cluster string
	isFerry                bool       // the export is Ferry's own
	given                  []endpoint // by --host
	dialled                []endpoint // by the URIs that mean this site

	queueTypes map[string]string // the default of each vhost that the exports list
	declared   map[resource]*declaration
	bindings   map[resource][]binding // by target
	policies   []*policy
	parameters []parameter
	users      map[string]*user
}

func newSite(name string) *site {
	return &site{name: name, queueTypes: map[string]string{}, declared: map[resource]*declaration{},
		bindings: map[resource][]binding{}, users: map[string]*user{}}
}

func (s *site) parameter(what resource) *parameter {
	if at := slices.IndexFunc(s.parameters, func(p parameter) bool { return p.resource == what }); at >= 0 {
		return &s.parameters[at]
	}
	return nil
}

// queueType returns the first of the stated types, or else the vhost's default.
func (s *site) queueType(vhost string, stated ...any) string {
	for _, value := range append(stated, s.queueTypes[vhost]) {
		// Some versions write the module's name, as in rabbit_quorum_queue.
		if name := strings.TrimSuffix(strings.TrimPrefix(asText(value), "rabbit_"), "_queue"); name != "" && name != "undefined" {
			return name
		}
	}
	return classic
}

// majorVersion is 0 if the exports do not say.
func (s *site) majorVersion() int {
	first, _, _ := strings.Cut(s.version, ".")
	major, _ := strconv.Atoi(first)
	return major
}

// lookUp also finds the standard exchanges, which exports leave out.
func (s *site) lookUp(what resource) *declaration {
	if s.declared[what] == nil && what.standard() {
		s.declared[what] = &declaration{resource: what, flavour: match.StandardType(what.name), arguments: object{}}
	}
	return s.declared[what]
}

// has reports whether the topology will have the exchange or queue at this site.
func (s *site) has(what resource) bool {
	d := s.lookUp(what)
	return d != nil && d.omission() == ""
}

func siteNames(sites []*site) []string {
	var names []string
	for _, s := range sites {
		names = append(names, s.name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
