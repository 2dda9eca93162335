package membership

import (
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/topology"
)

const (
	// MaxMetadataBytes bounds what a site tells all others of itself.
	MaxMetadataBytes = 1024

	maxLearnedAddresses = 3
	maxAddressBytes     = 262 // the longest DNS name and a port
	// maxSites bounds what peers can make a site remember.
	maxSites = 1 << 16
)

// Entries is the part of a Directory that is kept on disk.
type Entries struct {
	// Addresses has the learned addresses of each site, the likeliest first. A wrong one costs only a probe, so they need no order in time.
	Addresses map[string][]string `json:"addresses,omitempty"`
	Metadata  map[string]string   `json:"cards,omitempty"`
}

// Directory is what one site has learned of the others, from gossip, announcements and link records:
// their addresses, their metadata and their topology versions. It is not safe for concurrent use.
type Directory struct {
	// Unsaved is set when Entries has changed. Whoever saves them clears it.
	Unsaved bool

	self     string
	entries  Entries
	versions map[string]identity.Ref
}

// NewDirectory starts from saved entries, which may be empty.
func NewDirectory(self string, saved Entries) *Directory {
	d := &Directory{self: self, entries: Entries{map[string][]string{}, map[string]string{}}, versions: map[string]identity.Ref{}}
	maps.Copy(d.entries.Addresses, saved.Addresses)
	maps.Copy(d.entries.Metadata, saved.Metadata)
	return d
}

// Entries returns the directory's own maps, which the caller must not change or keep.
func (d *Directory) Entries() Entries { return d.entries }

// Learn notes an address of another site of t, and reports whether that changed anything.
// What a site says of itself goes first, and hearsay never displaces that.
func (d *Directory) Learn(t *topology.Topology, name, address string, firstHand bool) bool {
	site, declared := t.Site(name)
	known := d.entries.Addresses[name]
	at := slices.Index(known, address)
	if !declared || name == d.self || at == 0 || at > 0 && !firstHand || len(known) == 0 && address == site.Address || !ValidAddress(address) {
		return false
	}
	known = slices.DeleteFunc(known, func(old string) bool { return old == address })
	known = known[:min(len(known), maxLearnedAddresses-1)]
	if firstHand {
		known = slices.Insert(known, 0, address)
	} else {
		known = append(known, address)
	}
	d.entries.Addresses[name], d.Unsaved = known, true
	return true
}

// Address is where a site is likeliest to answer.
func (d *Directory) Address(t *topology.Topology, name string) string {
	if known := d.entries.Addresses[name]; len(known) > 0 {
		return known[0]
	}
	site, _ := t.Site(name)
	return site.Address
}

// Addresses lists a site's learned addresses, then those that the versions declare. A version may be nil.
func (d *Directory) Addresses(name string, versions ...*identity.Version) []string {
	addresses := slices.Clone(d.entries.Addresses[name])
	for _, v := range versions {
		if v == nil {
			continue
		}
		if site, _ := v.Topology.Site(name); site.Address != "" && !slices.Contains(addresses, site.Address) {
			addresses = append(addresses, site.Address)
		}
	}
	return addresses
}

// Moved gives up to limit sites that were last known to be away from their declared addresses.
func (d *Directory) Moved(t *topology.Topology, limit int) map[string]string {
	moved := map[string]string{}
	for name, known := range d.entries.Addresses {
		if site, declared := t.Site(name); declared && len(known) > 0 && known[0] != site.Address && len(moved) < limit {
			moved[name] = known[0]
		}
	}
	return moved
}

// SetMetadata reports whether it changed anything. This site's own emptied metadata stays, since it must still be flooded to replace the old.
func (d *Directory) SetMetadata(site, text string) bool {
	all := d.entries.Metadata
	if all[site] == text || len(text) > MaxMetadataBytes {
		return false
	}
	if all[site] = text; text == "" && site != d.self || len(all) > maxSites {
		delete(all, site)
	}
	d.Unsaved = true
	return true
}

// Version is the last topology version that a site was known to hold.
func (d *Directory) Version(site string) (version identity.Ref, heard bool) {
	version, heard = d.versions[site]
	return version, heard
}

// SetVersion takes a site's own word for its version.
func (d *Directory) SetVersion(site string, version identity.Ref) { d.versions[site] = version }

// NoteVersion takes hearsay, which may be stale, so it only moves forward.
func (d *Directory) NoteVersion(site string, version identity.Ref) {
	version.KeyGeneration = d.versions[site].KeyGeneration // link records leave it out
	if d.versions[site].Compare(version) < 0 && len(d.versions) < maxSites {
		d.versions[site] = version
	}
}

// Forget drops the metadata and versions of retired sites.
func (d *Directory) Forget(gone func(site string) bool) {
	maps.DeleteFunc(d.entries.Metadata, func(site, _ string) bool { return gone(site) })
	maps.DeleteFunc(d.versions, func(site string, _ identity.Ref) bool { return gone(site) })
}

// ValidAddress reports whether an address is a HOST:PORT that could be dialled.
func ValidAddress(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || len(address) > maxAddressBytes || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' }) {
		return false
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number != 0
}
