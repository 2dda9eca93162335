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
	maxLearnedAddresses = 3
	maxAddressBytes     = 262 // the longest DNS name and a port
	// maxSites bounds what peers can make a site remember.
	maxSites = 1 << 16
)

// Entries are the conclusions that a Directory keeps on disk, beside its records.
type Entries struct {
	// Addresses has the addresses that each site has given, the latest first. An empty one stands for the declared address.
	Addresses map[string][]string `json:"addresses,omitempty"`
	Metadata  map[string]string   `json:"cards,omitempty"`
	// Installed has the sites that are known to have joined, this one too.
	Installed map[string]bool `json:"installed,omitempty"`
}

// Directory is what one site has learned of the others: whether they have joined, their addresses and their topology versions.
type Directory struct {
	*Records
	// Unsaved is set when Entries has changed. Whoever saves them clears it.
	Unsaved bool

	entries  Entries
	versions map[string]identity.Ref
}

// NewDirectory starts from saved entries, which may be empty.
func NewDirectory(records *Records, saved Entries) *Directory {
	d := &Directory{Records: records, entries: Entries{map[string][]string{}, map[string]string{}, map[string]bool{records.self: true}}, versions: map[string]identity.Ref{}}
	maps.Copy(d.entries.Addresses, saved.Addresses)
	maps.Copy(d.entries.Metadata, saved.Metadata)
	maps.Copy(d.entries.Installed, saved.Installed)
	return d
}

// Entries returns the directory's own maps, which the caller must not change or keep.
func (d *Directory) Entries() Entries { return d.entries }

// Learn notes the address that another site of t gives for itself. Its earlier ones stay behind it, since a wrong one costs only a probe.
func (d *Directory) Learn(t *topology.Topology, name, address string) {
	site, declared := t.Site(name)
	if declared && name != d.self && ValidAddress(address) && (address != site.Address || d.Address(t, name) != address) {
		d.putFirst(name, address)
	}
}

func (d *Directory) putFirst(name, address string) {
	known := d.entries.Addresses[name]
	if slices.Index(known, address) == 0 {
		return
	}
	known = slices.DeleteFunc(known, func(old string) bool { return old == address })
	d.entries.Addresses[name], d.Unsaved = slices.Insert(known[:min(len(known), maxLearnedAddresses-1)], 0, address), true
}

// Apply draws the conclusions from a new record.
func (d *Directory) Apply(t *topology.Topology, r *Record) {
	d.MarkInstalled(r.Site)
	if r.IsAdmission() || r.Site == d.self {
		return
	}
	d.SetMetadata(r.Site, r.Metadata)
	if r.Address != "" {
		d.Learn(t, r.Site, r.Address)
	} else if d.entries.Addresses[r.Site] != nil {
		d.putFirst(r.Site, "")
	}
}

// MarkInstalled notes that a site has joined. That is remembered until the site is retired.
func (d *Directory) MarkInstalled(site string) {
	if !d.entries.Installed[site] && len(d.entries.Installed) < maxSites {
		d.entries.Installed[site], d.Unsaved = true, true
	}
}

// Installed reports whether a site is known to have joined.
func (d *Directory) Installed(site string) bool { return d.entries.Installed[site] }

// Alone reports whether this site has never heard of another.
func (d *Directory) Alone() bool { return len(d.entries.Installed) == 1 }

// Address is where a site is likeliest to answer.
func (d *Directory) Address(t *topology.Topology, name string) string {
	if known := d.entries.Addresses[name]; len(known) > 0 && known[0] != "" {
		return known[0]
	}
	site, _ := t.Site(name)
	return site.Address
}

// Addresses lists where a site might answer, the likeliest first: those that it has given, and those that the versions declare. A version may be nil.
func (d *Directory) Addresses(name string, versions ...*identity.Version) []string {
	addresses := slices.Clone(d.entries.Addresses[name])
	at := slices.Index(addresses, "")
	if at < 0 {
		at = len(addresses)
	}
	for _, v := range versions {
		if v == nil {
			continue
		}
		site, _ := v.Topology.Site(name)
		for _, address := range site.Addresses() {
			if !slices.Contains(addresses, address) {
				addresses, at = slices.Insert(addresses, at, address), at+1
			}
		}
	}
	return slices.DeleteFunc(addresses, func(address string) bool { return address == "" })
}

// SetMetadata keeps a site's client addresses, unless they are too long.
func (d *Directory) SetMetadata(site, text string) {
	all := d.entries.Metadata
	if all[site] == text || len(text) > MaxMetadataBytes {
		return
	}
	if all[site], d.Unsaved = text, true; text == "" {
		delete(all, site)
	}
}

// Version is the last topology version that a site was known to hold.
func (d *Directory) Version(site string) (version identity.Ref, heard bool) {
	version, heard = d.versions[site]
	return version, heard
}

// SetVersion takes a site's own word for its version.
func (d *Directory) SetVersion(site string, version identity.Ref) {
	d.MarkInstalled(site)
	d.versions[site] = version
}

// NoteVersion takes hearsay, which may be stale, so it only moves forward.
func (d *Directory) NoteVersion(site string, version identity.Ref) {
	d.MarkInstalled(site)
	version.KeyGeneration = d.versions[site].KeyGeneration // link records leave it out
	if d.versions[site].Compare(version) < 0 && len(d.versions) < maxSites {
		d.versions[site] = version
	}
}

// Forget drops what is known of retired sites.
func (d *Directory) Forget(gone func(site string) bool) {
	maps.DeleteFunc(d.entries.Metadata, func(site, _ string) bool { return gone(site) })
	maps.DeleteFunc(d.entries.Installed, func(site string, _ bool) bool { return gone(site) })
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
