package network

import (
	"fmt"
	"strings"
	"time"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/internal/naming"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	// MaxSites is the most that a network can have.
	MaxSites  = 2048
	maxLabels = 64
)

// Site is one place that runs a node, or several replicas that act as one.
type Site struct {
	Name    string
	Address string // host:port, or "" for a site that only dials out; with replicas, the first one's
	Labels  map[string]string
	Relay   bool          // may carry other sites' traffic
	Offline time.Duration // how long it may be out of reach before that is a problem

	Replicas []Replica // sorted by name; none if the site is one machine
}

type declaredSite struct {
	Site
	line int
}

// siteReader collects sites, and finds those that would share a folder or a port.
type siteReader struct {
	byFolder  map[string]declaredSite
	byAddress map[string]declaredSite
	fold      cases.Caser
	sites     []declaredSite
}

func (s *siteReader) read(entry tomlfile.Value, names []string) {
	entry.Table("address", "replicas", "labels", "relay", "manages", "offline")
	addressValue := entry.Get("address")
	address, checkAddress := addressValue.Text()
	replicas, checkReplicas := readReplicas(entry), true
	labels := readLabels(entry.Get("labels"))
	relay, given := entry.Get("relay").Bool()
	if !given {
		relay = addressValue.Exists() || entry.Get("replicas").Exists()
	}
	if (addressValue.Exists() || entry.Get("replicas").Exists()) && address == "" {
		address = "?" // reported here; this keeps the site's links from being reported too
	}
	offline := field.Positive(entry.Get("offline"), tomlfile.Value.Duration)
	// One report is enough for a range.
	checkName := true
	for _, name := range names {
		site := declaredSite{Site{Name: name, Address: field.ExpandSite(address, name), Labels: labels, Relay: relay, Offline: offline}, entry.Line()}
		checkName = checkName && s.checkName(entry, site)
		checkAddress = checkAddress && s.checkAddress(addressValue, site)
		checkReplicas = s.placeReplicas(entry.Get("replicas"), &site, replicas, checkReplicas && checkName)
		s.sites = append(s.sites, site)
	}
}

func (s *siteReader) checkName(entry tomlfile.Value, site declaredSite) bool {
	if fault, fix := naming.CheckSite(site.Name, field.MaxNameBytes); fault != "" {
		entry.Report(fmt.Sprintf("the site name %s %s", quote(site.Name), fault), fix)
		return false
	}
	folder := norm.NFC.String(s.fold.String(site.Name))
	other, taken := s.byFolder[folder]
	switch {
	case !taken:
		s.byFolder[folder] = site
	case other.Name == site.Name:
		entry.Report(fmt.Sprintf("site %s is already declared on line %d", quote(site.Name), other.line), "declare it once; an entry may add to a range only if that has all of its sites")
	default:
		entry.Report(fmt.Sprintf("sites %s and %s (line %d) differ only in case, so on some disks they would share a folder",
			quote(site.Name), quote(other.Name), other.line), "rename one")
	}
	return !taken
}

func (s *siteReader) checkAddress(v tomlfile.Value, site declaredSite) bool {
	canonical, err := naming.CanonicalAddress(site.Address)
	if err != nil {
		written, _ := v.Text()
		v.Report(fmt.Sprintf("the address %s %v", quote(written), err), `write where others reach the site, as in "hub.example:7400" or "[2001:db8::1]:7400"`)
		return false
	}
	if other, taken := s.byAddress[canonical]; taken {
		v.Report(fmt.Sprintf("sites %s and %s (line %d) both have the address %s", quote(site.Name), quote(other.Name), other.line, site.Address),
			"give each its own host or port")
		return false
	}
	s.byAddress[canonical] = site
	return true
}

func readLabels(table tomlfile.Value) map[string]string {
	keys := table.Keys()
	if len(keys) == 0 {
		return nil
	}
	if len(keys) > maxLabels {
		table.Report(fmt.Sprintf("a site has more than %d labels", maxLabels), "remove some")
		return nil
	}
	labels := map[string]string{}
	for _, key := range keys {
		v := table.Get(key)
		if key == "" || len(key) > field.MaxNameBytes || strings.Contains(key, "=") {
			v.Report(quote(key)+" cannot be a label's key", fmt.Sprintf(`use 1 to %d bytes without "="`, field.MaxNameBytes))
		} else if value := field.Name(v); field.Visible(v, key) {
			labels[norm.NFC.String(key)] = norm.NFC.String(value)
		}
	}
	return labels
}
