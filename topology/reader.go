package topology

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	maxNameBytes = 255 // AMQP's short string, and most file systems' name
	maxEntries   = 4096
	defaultVhost = "/"
	sitePlace    = "{site}"
)

var (
	quote            = tomlfile.Quote
	misspeltSiteMark = regexp.MustCompile(`(?i)\$?\{+\s*site\s*\}+`)
)

// reader fills a Topology from a document. It records each mistake in the document and goes on
// with what it could understand: a set that failed is nil, and a name that failed is "".
type reader struct {
	*Topology
	signed   bool // the file is a version that was accepted before
	terms    map[string]siteSet
	patterns int
	lanes    map[string][]*laneRule
}

func newReader(t *Topology) *reader {
	return &reader{Topology: t, terms: map[string]siteSet{}, lanes: map[string][]*laneRule{}}
}

func (r *reader) read(root tomlfile.Value) {
	root.Table("network", "site", "link", "exchange", "queue", "federation", "shovel", "user", "limit")
	r.network = readName(root.Require("network", `"retail"`))
	r.readSites(root)
	r.readLinks(entries(root, "link"))
	r.readUsers(entries(root, "user"), true)
	r.readDeclarations(entries(root, "exchange"), entries(root, "queue"))
	r.readFederations(entries(root, "federation"))
	for _, entry := range entries(root, "shovel") {
		known := len(r.shovels)
		r.readShovel(entry)
		if from := entry.Get("from"); len(r.shovels) > known && !from.Get("uri").Exists() {
			r.refuseStream(from, r.shovels[known].source, r.shovels[known].from, "be a shovel's source")
		}
	}
	r.readLimitRules(entries(root, "limit"))
}

func entries(root tomlfile.Value, key string) []tomlfile.Value {
	list := root.Get(key).List()
	if len(list) > maxEntries {
		list[maxEntries].ReportTooMany(fmt.Sprintf("there are more than %d [[%s]] entries", maxEntries, key), "cover several sites with one entry")
		return nil
	}
	return list
}

// refuse reports each of the keys that the entry has.
func refuse(entry tomlfile.Value, why, fix string, keys ...string) {
	for _, key := range keys {
		if value := entry.Get(key); value.Exists() {
			value.Report(quote(key)+" "+why, fix)
		}
	}
}

func readName(v tomlfile.Value) string {
	name, ok := v.Text()
	switch {
	case !ok:
	case name == "":
		v.Report("the name is empty", "give one")
	case len(name) > maxNameBytes:
		v.Report(fmt.Sprintf("the name %s is longer than %d bytes", quote(name), maxNameBytes), "shorten it")
	case visible(v, name):
		return name
	}
	return ""
}

// visible reports text that differs from what it looks like.
func visible(v tomlfile.Value, text string) bool {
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

func readVhost(entry tomlfile.Value, fallback string) string {
	if vhost := entry.Get("vhost"); vhost.Exists() {
		return readName(vhost)
	}
	return fallback
}

// readKey reads a routing key or a pattern, in which {site} may stand.
func (r *reader) readKey(v tomlfile.Value) (string, bool) {
	key, ok := v.Text()
	if !ok || !visible(v, key) {
		return "", false
	}
	if len(key)+strings.Count(key, sitePlace)*(r.longestSiteBytes-len(sitePlace)) > maxNameBytes {
		v.Report(fmt.Sprintf("the key %s comes to more than %d bytes", quote(key), maxNameBytes), "shorten it")
		return "", false
	}
	for _, mark := range misspeltSiteMark.FindAllString(key, -1) {
		if mark != sitePlace {
			v.Report(quote(mark)+" would not be replaced by a site's name", "write "+sitePlace)
		}
	}
	return key, true
}

func expandSite(text, site string) string { return strings.ReplaceAll(text, sitePlace, site) }

func readSelector(v tomlfile.Value) *match.Selector {
	text, ok := v.Paragraph()
	if !ok {
		return nil
	}
	selector, err := match.ParseSelector(text)
	if err != nil {
		v.Report(`in "where": `+err.Error(), "a selector looks like amount > 100 AND currency = 'EUR'")
	}
	return selector
}

// positive reads a limit. Zero is refused, because it could mean "nothing" or "no limit".
func positive[T ~int64](v tomlfile.Value, read func(tomlfile.Value) (T, bool)) T {
	limit, ok := read(v)
	if ok && limit == 0 {
		v.Report("a limit cannot be zero", "give a larger one, or remove the key for no limit")
	}
	return limit
}
