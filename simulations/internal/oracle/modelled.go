package oracle

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

// The keys whose effect the oracle knows. Any other could make its verdict wrong.
var (
	exchangeKeys  = []string{"name", "vhost", "at", "bind", "type", "unrouted", "client_arguments"}
	queueKeys     = []string{"name", "vhost", "at", "bind", "type", "ttl", "max_length", "max_bytes", "overflow", "dead_letter", "dead_letter_key", "client_arguments"}
	bindingKeys   = []string{"exchange", "key", "where"}
	shovelEndKeys = []string{"site", "vhost", "queue", "exchange", "key"}

	unmodelledValues = map[string]string{"type": "stream", "overflow": "reject-dead-letter", "dead_letter": "", "dead_letter_key": ""}
)

// checkModelled refuses a topology with a setting that the oracle cannot follow.
func checkModelled(root tomlfile.Value) (err error) {
	check := func(table tomlfile.Value, known []string) {
		for _, key := range table.Keys() {
			value := table.Get(key)
			refused, has := unmodelledValues[key]
			if err == nil && (!slices.Contains(known, key) || has && value.Raw() == refused || isZeroLimit(key, value)) {
				err = fmt.Errorf("the simulator cannot judge the %q setting on line %d of the topology; simulate a copy without it", key, value.Line())
			}
		}
	}
	declarations := func(kind string, known []string) {
		for _, entry := range root.Get(kind).List() {
			check(entry, known)
			for _, bind := range entry.Get("bind").List() {
				check(bind, bindingKeys)
			}
		}
	}
	declarations("exchange", exchangeKeys)
	declarations("queue", queueKeys)
	for _, entry := range root.Get("shovel").List() {
		check(entry.Get("from"), shovelEndKeys)
		check(entry.Get("to"), shovelEndKeys)
	}
	return err
}

// isZeroLimit finds what Limits cannot say, since there zero means none.
func isZeroLimit(key string, value tomlfile.Value) bool {
	switch key {
	case "ttl":
		ttl, _ := value.Duration()
		return ttl == 0
	case "max_bytes":
		size, _ := value.Size()
		return size == 0
	}
	return key == "max_length" && value.Raw() == int64(0)
}
