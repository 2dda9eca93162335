// Package field reads the kinds of value that every part of a topology file has: names, vhosts and limits.
// Like all of the file's readers, it records a mistake in the document and returns a zero value.
package field

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	// MaxNameBytes is AMQP's short string, and most file systems' name.
	MaxNameBytes = 255
	// DefaultVhost holds for an entry that names none.
	DefaultVhost = "/"
	// SitePlace stands for a site's name in a key or an address.
	SitePlace = "{site}"
)

var quote = tomlfile.Quote

// Refuse reports each of the keys that the entry has.
func Refuse(entry tomlfile.Value, why, fix string, keys ...string) {
	for _, key := range keys {
		if value := entry.Get(key); value.Exists() {
			value.Report(quote(key)+" "+why, fix)
		}
	}
}

// Name reads a name, or gives "" if it is absent or has a mistake.
func Name(v tomlfile.Value) string {
	name, ok := v.Text()
	switch {
	case !ok:
	case name == "":
		v.Report("the name is empty", "give one")
	case len(name) > MaxNameBytes:
		v.Report(fmt.Sprintf("the name %s is longer than %d bytes", quote(name), MaxNameBytes), "shorten it")
	case Visible(v, name):
		return name
	}
	return ""
}

// Visible reports text that differs from what it looks like.
func Visible(v tomlfile.Value, text string) bool {
	// The two joiners belong to the spelling of Persian, of Indic scripts and of emoji.
	hidden := func(r rune) bool {
		return r != ' ' && unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) && !unicode.Is(unicode.Join_Control, r)
	}
	switch {
	case strings.ContainsFunc(text, hidden):
		v.Report(quote(text)+" holds a non-breaking space or another invisible character", "type it again without")
	case strings.TrimSpace(text) != text:
		v.Report(quote(text)+" starts or ends with a space", "remove the space")
	default:
		return true
	}
	return false
}

// Vhost reads an entry's "vhost".
func Vhost(entry tomlfile.Value, fallback string) string {
	if vhost := entry.Get("vhost"); vhost.Exists() {
		return Name(vhost)
	}
	return fallback
}

// ExpandSite fills in {site}.
func ExpandSite(text, site string) string { return strings.ReplaceAll(text, SitePlace, site) }

// Positive reads a limit. Zero is refused, because it could mean "nothing" or "no limit".
func Positive[T ~int64](v tomlfile.Value, read func(tomlfile.Value) (T, bool)) T {
	limit, ok := read(v)
	if ok && limit == 0 {
		v.Report("a limit cannot be zero", "give a larger one, or remove the key for no limit")
	}
	return limit
}
