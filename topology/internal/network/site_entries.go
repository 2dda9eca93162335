package network

import (
	"fmt"
	"slices"

	"golang.org/x/text/unicode/norm"

	"github.com/ferrymq/ferry/topology/internal/naming"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// maxSiteMentions bounds the names that all entries expand to, counting a site again for each entry that adds to it.
const maxSiteMentions = 8 * MaxSites

// siteEntry is a table of the file, and the sites that it describes.
type siteEntry struct {
	table tomlfile.Value
	names []string
	parts map[string]bool // the names that a smaller entry has taken over
}

// siteEntries expands the ranges, in the order of the file.
func siteEntries(table tomlfile.Value) (entries []*siteEntry) {
	mentions, distinct := 0, map[string]bool{}
	for _, key := range table.Keys() {
		entry := table.Get(key)
		names, err := naming.Expand(norm.NFC.String(key), MaxSites)
		if err != nil {
			entry.Report(fmt.Sprintf("the site range %s %v", quote(key), err), `write it as in "shop-{01..40}"`)
		}
		for _, name := range names {
			distinct[name] = true
		}
		if len(distinct) > MaxSites {
			entry.Report(fmt.Sprintf("the network has more than %d sites", MaxSites), "split it into several networks")
			break
		}
		if mentions += len(names); mentions > maxSiteMentions {
			entry.Report(fmt.Sprintf("the site entries name more than %d sites between them", maxSiteMentions), "merge those that add to the same range")
			break
		}
		entries = append(entries, &siteEntry{entry, names, map[string]bool{}})
	}
	layerParts(entries)
	return entries
}

// layerParts lays each entry for part of a range over that range's table, and takes its sites out of the range.
// Entries that overlap in any other way are left alone, to be reported as declaring a site twice.
func layerParts(entries []*siteEntry) {
	smallest := map[string]*siteEntry{} // by site
	for _, entry := range slices.SortedStableFunc(slices.Values(entries), func(a, b *siteEntry) int { return len(b.names) - len(a.names) }) {
		if len(entry.names) == 0 {
			continue
		}
		whole := smallest[entry.names[0]]
		isPart := whole != nil && len(whole.names) > len(entry.names) &&
			!slices.ContainsFunc(entry.names, func(name string) bool { return smallest[name] != whole })
		if isPart {
			entry.table = entry.table.Over(whole.table)
		}
		for _, name := range entry.names {
			if smallest[name] = entry; isPart {
				whole.parts[name] = true
			}
		}
	}
	for _, entry := range entries {
		entry.names = slices.DeleteFunc(entry.names, func(name string) bool { return entry.parts[name] })
	}
}
