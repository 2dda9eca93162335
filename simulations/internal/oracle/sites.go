package oracle

import (
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// siteSet starts from every site if the value is absent, or only excludes.
func (o *Oracle) siteSet(value tomlfile.Value) siteSet {
	set := siteSet{}
	for _, site := range o.sites {
		anyIncludes, included, excluded := false, false, false
		for _, item := range value.List() {
			if term, excludes := strings.CutPrefix(text(item, ""), "!"); excludes {
				excluded = excluded || selects(term, site)
			} else {
				anyIncludes, included = true, included || selects(term, site)
			}
		}
		if (included || !anyIncludes) && !excluded {
			set[site.Name] = true
		}
	}
	return set
}

func selects(term string, site topology.Site) bool {
	if label, value, ok := strings.Cut(term, "="); ok {
		actual, has := site.Labels[strings.TrimSpace(label)]
		return has && actual == strings.TrimSpace(value)
	}
	if parts := siteRange.FindStringSubmatch(term); parts != nil {
		number, starts := strings.CutPrefix(site.Name, parts[1])
		number, ends := strings.CutSuffix(number, parts[4])
		return starts && ends && inRange(number, parts[2], parts[3])
	}
	matched, err := path.Match(term, site.Name)
	return err == nil && matched
}

var siteRange = regexp.MustCompile(`^(.*)\{(\d+)\.\.(\d+)\}(.*)$`)

// inRange wants a number padded as the range's ends are.
func inRange(number, first, last string) bool {
	width := 0
	for _, end := range []string{first, last} {
		if strings.HasPrefix(end, "0") {
			width = max(width, len(end))
		}
	}
	from, _ := strconv.Atoi(first) // the pattern has checked both
	to, _ := strconv.Atoi(last)
	n, err := strconv.Atoi(number)
	return err == nil && from <= n && n <= to && number == fmt.Sprintf("%0*d", width, n)
}
