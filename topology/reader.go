package topology

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/account"
	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/internal/network"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const maxEntries = 4096

var (
	quote            = tomlfile.Quote
	misspeltSiteMark = regexp.MustCompile(`(?i)\$?\{+\s*site\s*\}+`)
)

// reader fills a Topology from a document. It records each mistake in the document and goes on
// with what it could understand: a set that failed is nil, and a name that failed is "".
type reader struct {
	*Topology
	signed bool // the file is a version that was accepted before
	sets   *network.Reader
	lanes  map[string][]*laneRule
}

func newReader(t *Topology) *reader {
	return &reader{Topology: t, lanes: map[string][]*laneRule{}}
}

func (r *reader) read(root tomlfile.Value) {
	root.Table("network", "site", "link", "exchange", "queue", "federation", "shovel", "user", "limit")
	r.network = field.Name(root.Require("network", `"retail"`))
	r.sets = network.Read(root.Get("site"))
	r.sites, r.links = r.sets.Sites, r.sets.Links(entries(root, "link"))
	r.users = account.Read(entries(root, "user"), r.sets)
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

// readKey reads a routing key or a pattern, in which {site} may stand.
func (r *reader) readKey(v tomlfile.Value) (string, bool) {
	key, ok := v.Text()
	if !ok || !field.Visible(v, key) {
		return "", false
	}
	if len(key)+strings.Count(key, field.SitePlace)*(r.sites.LongestName-len(field.SitePlace)) > field.MaxNameBytes {
		v.Report(fmt.Sprintf("the key %s comes to more than %d bytes", quote(key), field.MaxNameBytes), "shorten it")
		return "", false
	}
	for _, mark := range misspeltSiteMark.FindAllString(key, -1) {
		if mark != field.SitePlace {
			v.Report(quote(mark)+" would not be replaced by a site's name", "write "+field.SitePlace)
		}
	}
	return key, true
}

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
