package network

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

var replicaName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,31}$`)

// Replica is one of the machines of a replicated site.
type Replica struct {
	Name    string
	Address string // host:port
}

// ReplicaFolder names the folder that "ferry init" writes for a replica.
func ReplicaFolder(site, replica string) string { return site + "." + replica }

// Addresses lists everywhere that the site may answer: its address, or those of its replicas.
func (s Site) Addresses() (addresses []string) {
	for _, replica := range s.Replicas {
		addresses = append(addresses, replica.Address)
	}
	if addresses == nil && s.Address != "" {
		return []string{s.Address}
	}
	return addresses
}

// Replica looks one of the site's replicas up by name.
func (s Site) Replica(name string) (Replica, bool) {
	if at := slices.IndexFunc(s.Replicas, func(r Replica) bool { return r.Name == name }); at >= 0 {
		return s.Replicas[at], true
	}
	return Replica{}, false
}

// readReplicas returns the replicas of a site's entry, sorted by name and with {site} still in their addresses.
func readReplicas(entry tomlfile.Value) (replicas []Replica) {
	table := entry.Get("replicas")
	if !table.Exists() {
		return nil
	}
	if entry.Get("address").Exists() {
		entry.Get("address").Report(`a site with "replicas" has no "address" of its own`, "remove it: each replica has one")
	}
	const example = `as in replicas = { a = "hq-a.example:7400", b = "hq-b.example:7400", c = "hq-c.example:7400" }`
	if _, isTable := table.Raw().(map[string]any); !isTable {
		table.Report(`"replicas" must give each replica a name and an address`, "write it "+example)
		return nil
	}
	names := table.Keys()
	if len(names) != 3 && len(names) != 5 {
		table.Report(fmt.Sprintf("a site has three or five replicas, not %d", len(names)),
			`three survive the loss of one machine, and five of two; for a single machine write "address"`)
		return nil
	}
	for _, name := range names {
		if !replicaName.MatchString(name) {
			table.Get(name).Report(quote(name)+" cannot be a replica's name", `use up to 32 lower-case letters and digits, with "-" or "_" between them`)
		} else if address, isText := table.Get(name).Text(); isText {
			replicas = append(replicas, Replica{name, address})
		}
	}
	slices.SortFunc(replicas, func(a, b Replica) int { return strings.Compare(a.Name, b.Name) })
	return replicas
}

// placeReplicas gives a site its replicas, and reports whether each has a folder and an address of its own.
func (s *siteReader) placeReplicas(table tomlfile.Value, site *declaredSite, replicas []Replica, check bool) bool {
	for _, replica := range replicas {
		replica.Address = field.ExpandSite(replica.Address, site.Name)
		site.Replicas = append(site.Replicas, replica)
		machine := declaredSite{Site{Name: ReplicaFolder(site.Name, replica.Name), Address: replica.Address}, site.line}
		check = check && s.checkAddress(table.Get(replica.Name), machine) && s.checkName(table.Get(replica.Name), machine)
	}
	if len(site.Replicas) > 0 {
		site.Address = site.Replicas[0].Address
	}
	return check
}
