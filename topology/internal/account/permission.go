package account

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Permission lets a user open a vhost. Its patterns are those of [match.ParsePermission].
type Permission struct {
	Vhost                  string
	Configure, Write, Read string
	Reply                  bool // the user may answer the requests that it consumes
	Topics                 []TopicPermission
}

// TopicPermission narrows a user's rights on one topic exchange to the routing keys and binding keys that match.
type TopicPermission struct {
	Exchange    string
	Write, Read string
}

// permissionVariables are what a pattern may name in braces.
var permissionVariables = []string{"{username}", "{site}", "{vhost}"}

// anyVariable also finds an escape such as \p{Greek}, so that its braces are not taken for a variable's.
var anyVariable = regexp.MustCompile(`\\[pPx]\{\w*\}|\\.|\{[A-Za-z_]+\}`)

// forUser puts in the variables' values. Each matches only itself, whatever characters it has.
func (p Permission) forUser(name, site string) Permission {
	expand := func(pattern string) string {
		if !strings.Contains(pattern, "{") {
			return pattern
		}
		return anyVariable.ReplaceAllStringFunc(pattern, func(found string) string {
			if i := slices.Index(permissionVariables, found); i >= 0 {
				return "(?:" + regexp.QuoteMeta([]string{name, site, p.Vhost}[i]) + ")"
			}
			return found
		})
	}
	p.Configure, p.Write, p.Read, p.Topics = expand(p.Configure), expand(p.Write), expand(p.Read), slices.Clone(p.Topics)
	for i, topic := range p.Topics {
		p.Topics[i].Write, p.Topics[i].Read = expand(topic.Write), expand(topic.Read)
	}
	return p
}

// patternReader compiles each distinct pattern once, since a fleet's users mostly share theirs.
type patternReader map[string]error

func (checked patternReader) readPermission(entry tomlfile.Value, user string) Permission {
	p := Permission{Vhost: field.Vhost(entry, field.DefaultVhost)}
	read := func(v tomlfile.Value) string {
		text, _ := v.Text()
		// A node must never meet a pattern that it cannot compile, so this tries the longest name that a site can have.
		expanded := Permission{Vhost: p.Vhost, Read: text}.forUser(user, strings.Repeat(".", field.MaxNameBytes)).Read
		err, known := checked[expanded]
		if !known && !v.Saturated() {
			_, err = match.ParsePermission(expanded)
			checked[expanded] = err
		}
		if err != nil {
			v.Report(fmt.Sprintf("%s is not a usable pattern: %v", v.Subject(), err), `write a regular expression in single quotes, as in '^orders\.', or ".*" for every name`)
		}
		return text
	}
	p.Configure, p.Write, p.Read = read(entry.Get("configure")), read(entry.Get("write")), read(entry.Get("read"))
	p.Reply, _ = entry.Get("reply").Bool()
	for _, item := range entry.Get("topics").List() {
		item.Table("exchange", "write", "read")
		exchange := item.Require("exchange", `"amq.topic"`)
		topic := TopicPermission{Exchange: field.Name(exchange), Write: read(item.Get("write")), Read: read(item.Get("read"))}
		if slices.ContainsFunc(p.Topics, func(other TopicPermission) bool { return other.Exchange == topic.Exchange }) {
			exchange.Report(`"topics" has exchange `+quote(topic.Exchange)+" twice", "merge the two")
		}
		for _, pattern := range []string{topic.Write, topic.Read} {
			if unknown := UnknownVariable(pattern); unknown != "" {
				item.Report("there is no variable "+quote(unknown), tomlfile.Suggest(unknown, permissionVariables))
			}
		}
		p.Topics = append(p.Topics, topic)
	}
	return p
}

// UnknownVariable returns the first name in braces that a permission's pattern cannot use, or "".
func UnknownVariable(pattern string) string {
	for _, found := range anyVariable.FindAllString(pattern, -1) {
		if found[0] == '{' && !slices.Contains(permissionVariables, found) {
			return found
		}
	}
	return ""
}
