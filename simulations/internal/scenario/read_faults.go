package scenario

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const defaultFlapCycle = time.Minute

// faultKeys gives the keys that each kind takes besides its own and start.
var faultKeys = map[Kind][]string{
	Isolate: {"for", "replica"}, Split: {"for", "replica"}, Partition: {"for"}, Cut: {"for"}, CutOneWay: {"for"}, BlockUDP: {"for"},
	Flap:    {"for", "every"},
	Degrade: append([]string{"for"}, conditionKeys...),
	Crash:   {"for", "replica"}, PowerCut: {"for", "replica"}, Pause: {"for", "replica"}, Wipe: {"for", "replica"},
	FillDisk: {"for", "replica"}, HangDisk: {"for", "replica"}, Damage: {"for", "replica"}, FailFsync: {"for", "replica"},
	StopConsumer: {"for", "queue", "vhost"},
	Apply:        {"at", "strand"},
	DeleteQueue:  {"for", "at", "vhost"},
	ReplayParked: {},
	FailOutside:  {"for", "how"},
	Restore:      {"for", "age"},
	Clone:        {"for", "empty"},
	Clock:        {"for", "replica", "ahead", "behind", "reset"},
}

func (r *reader) readFault(entry tomlfile.Value) {
	var kinds, options, given []string
	for kind, keys := range faultKeys {
		kinds, options = append(kinds, string(kind)), append(options, keys...)
		if entry.Get(string(kind)).Exists() {
			given = append(given, string(kind))
		}
	}
	slices.Sort(kinds)
	slices.Sort(options)
	options = slices.Compact(options)
	if !entry.Table(slices.Concat(kinds, options, []string{"start"})...) {
		return
	}
	if len(given) != 1 {
		entry.Report("a [[fault]] does exactly one thing", "give it one of "+strings.Join(kinds, ", "))
		return
	}
	fault := Fault{Window: r.window(entry), Kind: Kind(given[0])}
	own := faultKeys[fault.Kind]
	refuse(entry, "with "+given[0], slices.DeleteFunc(options, func(key string) bool { return slices.Contains(own, key) })...)
	if !slices.Contains(own, "for") {
		fault.For = 0
	}
	r.readSubject(&fault, entry, entry.Get(given[0]))
	readIdentityFault(&fault, entry)
	r.readReplicaFault(&fault, entry)
	r.Faults = append(r.Faults, fault)
}

func (r *reader) readSubject(fault *Fault, entry, subject tomlfile.Value) {
	switch fault.Kind {
	case Partition:
		r.readPartition(fault, subject)
	case CutOneWay:
		from, to, spelling := r.pair(subject, " → ")
		fault.Rule, fault.Subject = wan.Cut(oneWay(from, to)), spelling
	case Cut, BlockUDP, Flap, Degrade:
		a, b, spelling := r.pair(subject, " – ")
		fault.Rule, fault.Subject = wan.Cut(bothWays(a, b)), spelling
		fault.Every = cmp.Or(positiveDuration(entry.Get("every")), defaultFlapCycle)
		switch fault.Kind {
		case Degrade:
			fault.Rule.Change = readConditions(entry)
		case BlockUDP:
			fault.Rule.Change = func(c *wan.Conditions) { c.BlockUDP = true }
		}
	case FailOutside:
		r.readOutsideFault(fault, entry, subject)
	case Apply:
		r.readApply(fault, entry, subject)
	case DeleteQueue:
		for _, place := range r.queues(entry, subject) {
			fault.Sites, fault.Vhost, fault.Queue = append(fault.Sites, place.Site), place.Vhost, place.Name
		}
		fault.Subject = fault.Queue + " at " + strings.Join(fault.Sites, ", ")
	default:
		fault.Sites, fault.Subject = r.sites(subject)
		if fault.Kind == Isolate {
			fault.Rule = Isolation(fault.Sites...)
		}
		if places := r.queues(entry, entry.Get("queue")); len(places) > 0 {
			fault.Vhost, fault.Queue = places[0].Vhost, places[0].Name
		}
	}
}

func (r *reader) readPartition(fault *Fault, subject tomlfile.Value) {
	var groups [][]string
	var spellings []string
	for _, item := range subject.List() {
		group, spelling := r.sites(item)
		if i := slices.IndexFunc(group, func(site string) bool { return slices.Contains(fault.Sites, site) }); i >= 0 {
			item.Report(group[i]+" is in two groups", "put each site in at most one")
		}
		groups, spellings, fault.Sites = append(groups, group), append(spellings, spelling), append(fault.Sites, group...)
	}
	if len(fault.Sites) < len(r.Machines) {
		spellings = append(spellings, "the rest")
	}
	if len(spellings) < 2 {
		subject.Report("this separates no sites", `list the groups, like [["london"], ["newyork"]]`)
	}
	fault.Rule, fault.Subject = partition(groups...), strings.Join(spellings, " | ")
}

func (r *reader) readApply(fault *Fault, entry, file tomlfile.Value) {
	at := entry.Require("at", `"london"`)
	if fault.Sites, _ = r.sites(at); len(fault.Sites) > 1 {
		at.Report("a topology is handed to one site", "name just one")
	}
	name, _ := file.Text()
	fault.Subject = name + " at " + strings.Join(fault.Sites, ", ")
	fault.Strand, _ = entry.Get("strand").Bool()
	fault.Topology, fault.Oracle = r.topology(file)
	if fault.Topology == nil {
		return
	}
	r.addMachines(fault.Topology)
	r.requireSameReplicas(file, fault.Topology)
	if len(fault.Sites) == 1 && !Lists(fault.Topology, fault.Sites[0]) {
		at.Report("this topology retires "+fault.Sites[0], "hand it to a site that stays")
	}
}

func (r *reader) readRandomFaults(entry tomlfile.Value) {
	if !entry.Table("count", "kinds", "at", "replica", "longest", "start", "for") {
		return
	}
	count, _ := entry.Require("count", "10").Int(1, maxEntries)
	wanted := RandomFaults{Window: r.window(entry), Count: int(count), Sites: r.sitesOrAll(entry.Get("at"))}
	wanted.Longest = cmp.Or(positiveDuration(entry.Get("longest")), r.Duration/3)
	wanted.Replicas = r.readReplicas(entry.Get("replica"), wanted.Sites)
	var names []string
	for _, kind := range randomKinds {
		names = append(names, string(kind))
	}
	for _, item := range entry.Get("kinds").List() {
		name, _ := item.Choice(names...)
		wanted.Kinds = append(wanted.Kinds, Kind(name))
	}
	if wanted.Kinds == nil {
		wanted.Kinds = randomKinds[:slices.Index(randomKinds, Wipe)]
	}
	r.RandomFaults = append(r.RandomFaults, wanted)
}
